#pragma once
// Times training steps, with the code that `train` runs.

#include <map>
#include <string>

#include "options/options.h"
#include "runtime/job/job.h"
#include "setup/planning.h"

namespace shardtune {

struct Benchmark {
  std::string device;
  std::string dtype;
  PlannedModel planned;
  int64_t steps = 0;
  // Of all ranks, or of the one that is simulated.
  double tokens_per_s = 0;       // the median step's
  double mean_tokens_per_s = 0;  // over all timed steps
  double step_seconds = 0;       // the median
  // The part of that which is usually spent drawing and rewarding, if examples are sampled.
  std::optional<double> sampling_seconds;
  double first_step_seconds = 0;  // from the start of the process to the end of step 1
  int64_t peak_memory_bytes = 0;
  int64_t stand_in_bytes = 0;  // among those: the weights of the ranks that are not simulated
  int64_t skipped_steps = 0;
  int64_t captured_graphs = 0;
  double loss = 0;  // of the last step
  double grad_norm = 0;
  std::map<std::string, double> kernel_seconds;  // of one micro-batch, with `profile`
};

// Collective. Uses train_file's examples if it is set, and else random ones of the full length.
Benchmark bench(const Options& options, Job& job);

}  // namespace shardtune
