#pragma once
// Generated answers for a whole dataset, for `predict` and for metrics of text.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "infer/sampler.h"
#include "setup/runner.h"
#include "text/tokenizer.h"

namespace shardtune {

// How many answers to draw at a time, where no training needs the memory.
int64_t answers_at_a_time(const Options& options);

// Makes room to decode the dataset: `samples` answers to each example, `batch_size` at a time.
Workload with_decoding(Workload workload, const Setup& setup, const data::Dataset& dataset,
                       int64_t batch_size, int64_t samples = 1);

EncoderInput encoder_input(const Objective& objective, const data::Dataset& dataset, int64_t index);

struct Generated {
  std::vector<int32_t> ids;         // without the end token
  std::optional<std::string> text;  // up to any stop string; none if the model has no tokenizer
  Completion drawn;
};

// What generate() should give for an example that has its answer. `tokenizer` may be null.
Generated expected_answer(const Setup& setup, const data::Example& example,
                          const Tokenizer* tokenizer, Specials specials);

// Collective. Returns every example's answers, in order, on every rank, and warns of those that
// reach max_new_tokens. The runner's workload must come from with_decoding. If `interrupted` is
// given and says yes, no answer is returned.
std::vector<Generated> generate(Runner& runner, const data::Dataset& dataset, Specials specials,
                                const std::function<bool()>& interrupted = {});

}  // namespace shardtune
