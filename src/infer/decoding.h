#pragma once
// Generated answers for a whole dataset, for `predict` and for metrics of text.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "setup/runner.h"
#include "text/tokenizer.h"

namespace shardtune {

// The model's lists, unless the options turn them off.
Suppressed suppressed_in(const Setup& setup);

// Makes room to decode the dataset, `batch_size` examples at a time.
Workload with_decoding(Workload workload, const Setup& setup, const data::Dataset& dataset,
                       int64_t batch_size);

struct Generated {
  std::vector<int32_t> ids;         // without the end token
  std::optional<std::string> text;  // none if the model has no tokenizer
};

// What generate() should give for an example that has its answer. `tokenizer` may be null.
Generated expected_answer(const Setup& setup, const data::Example& example,
                          const Tokenizer* tokenizer, Specials specials);

// Collective. Returns every example's answer, in order, on every rank, and warns of those that
// reach max_new_tokens. The runner's workload must come from with_decoding. `interrupted`, if
// given, is asked between batches; when it says yes, no answer is returned.
std::vector<Generated> generate(Runner& runner, const data::Dataset& dataset, Specials specials,
                                const std::function<bool()>& interrupted = {});

}  // namespace shardtune
