#pragma once
// A whole training run, from options to the adapter.

#include <functional>

#include "core/files.h"
#include "options/options.h"
#include "runtime/job/job.h"
#include "train/metrics_log.h"

namespace shardtune {

struct Outcome {
  bool finished = false;  // or else stopped early, with a checkpoint
  int64_t steps = 0;
  Path adapter;  // if finished
};

// Collective. Rank 0 calls `on_row` with each row of metrics.jsonl.
Outcome train(const Options& options, Job& job,
              const std::function<void(const Metrics&)>& on_row = {});

}  // namespace shardtune
