#pragma once
// From a setup and its options to what the sampler needs.

#include <cstdint>
#include <vector>

#include "infer/sampler.h"
#include "objectives/programs.h"
#include "setup/setup.h"

namespace shardtune {

// The most that a rank will ask of the sampler.
struct SamplingRoom {
  int64_t sequences = 0;  // completions that grow at the same time; the plan may hold fewer
  int64_t samples = 1;    // that one prompt usually has
  int64_t prompt_length = 0;
  int64_t new_tokens = 0;
  int64_t source_length = 0;  // of an encoder's input
  // Whether Completion::log_probs are at the temperature, or before it. No filter changes them.
  bool tempered_log_probs = false;
};

// Adds the program that decodes, with the temperature and filters of the options. It has limits of
// its own, and takes turns with the other programs in the arena.
Workload with_sampling(Workload workload, const Setup& setup, const SamplingRoom& room);

// Models name their end token in up to three places, and the dataset's chat template may use
// another. `tokenizer` may be null here and below.
std::vector<int32_t> end_ids_of(const Setup& setup, const data::Dataset& dataset,
                                const Tokenizer* tokenizer);
// Those of the option `stop`.
StopStrings stop_strings_of(const Setup& setup, const Tokenizer* tokenizer, Specials specials);

// For Prompt::keys. `step` is 0 outside training.
uint64_t sample_key(uint64_t seed, int64_t step, int64_t example, int64_t sample);

}  // namespace shardtune
