#pragma once
// The tokens whose rows a run trains.

#include <vector>

#include "setup/setup.h"

namespace shardtune {

// Completes `added_tokens` with the markers that the chosen chat template needs.
void add_missing_markers(const Path& tokenizer_folder, const Needs& needs, Options& options);

// `tokenizer_folder` has them all. It is null where no tokenizer is at hand, and only their count
// matters.
std::vector<int32_t> ids_of_added_tokens(const Path* tokenizer_folder, const Options& options);

// Refuses ids that an adapter with trained rows of its own has no place for.
void train_rows_of(const std::vector<int32_t>& ids, LoraConfig& config);

}  // namespace shardtune
