#pragma once
// The tokens whose rows a run trains.

#include <string>
#include <vector>

#include "setup/setup.h"

namespace shardtune {

// Those that the chosen chat template needs, beyond added_tokens.
std::vector<std::string> markers_to_add(const Path& model_folder, const Path& tokenizer_folder,
                                        const Needs& needs, const Options& options);

// `tokenizer_folder` has them all. It is null where no tokenizer is at hand, and only their count
// matters.
std::vector<int32_t> ids_of_added_tokens(const Path* tokenizer_folder, const Options& options);

// Those of added_tokens that no training row holds.
std::vector<std::string> unused_tokens(const Setup& setup);

// Refuses a reference model whose added tokens are not this run's.
void check_tokens_of_reference(const Setup& setup);

// Refuses ids that an adapter with trained rows of its own has no place for.
void train_rows_of(const std::vector<int32_t>& ids, LoraConfig& config);

}  // namespace shardtune
