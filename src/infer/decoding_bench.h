#pragma once
// Times the sampler, on random prompts and with end tokens ignored.

#include <map>
#include <string>

#include "setup/planning.h"

namespace shardtune {

struct DecodingBenchmark {
  std::string device;
  std::string dtype;
  PlannedModel planned;
  // Medians over the timed runs, of all ranks together.
  double decoded_tokens_per_s = 0;
  double prompt_tokens_per_s = 0;
  double step_seconds = 0;
  double prompt_seconds = 0;  // for all prompts, up to each one's first token
  int64_t peak_memory_bytes = 0;
  int64_t captured_graphs = 0;
  std::map<std::string, double> kernel_seconds;  // of a step halfway through, with `profile`
};

// A batch of such prompts, with a new adapter unless one is given.
Work decoding_work();

// Collective.
DecodingBenchmark bench_decoding(const Options& options, Job& job);

}  // namespace shardtune
