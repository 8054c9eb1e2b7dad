#pragma once
// The cuts that the planner chooses among, sized on a sample of the run's steps.

#include <optional>
#include <vector>

#include "setup/cut.h"
#include "setup/sample.h"

namespace shardtune {

struct CutChoice {
  Cut cut;
  Bucket limits;  // hold every micro-batch
  // Of one team in the sample.
  int64_t rounds = 1;
  int64_t mean_tokens = 0;
};

// Every example as long as the options allow.
Bucket largest_batch(const Setup& setup, int64_t examples);

// The most tokens in a micro-batch that micro_batch_tokens allows.
int64_t largest_budget(const Options& options, DeviceKind device, int64_t heaviest_example);

// The largest first. They depend on the data and the options, but not on the memory or on how long
// the run is, so a resume finds the same ones. `sharing` is used only where it pays.
std::vector<CutChoice> cut_choices(const Setup& setup, const Steps& steps, const Target& target,
                                   int teams, const std::optional<Sharing>& sharing);

}  // namespace shardtune
