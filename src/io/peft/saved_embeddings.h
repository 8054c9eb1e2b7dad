#pragma once
// PEFT saves the embedding and the head beside an adapter if tokens were added, or if either has
// LoRA, whether or not they were trained. They then stand in for the base's.

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/peft/adapter.h"

namespace shardtune {

class WeightStore;

// "lm_head.base_layer.weight" gives "lm_head.weight".
std::string without_peft_wrapper(std::string tensor_name);

// The rows of the embedding, for an adapter that has saved one along with its own vocabulary.
std::optional<int64_t> saved_vocabulary(const PeftAdapter& adapter);

// Gives the store's embedding and head a row for each of `ids`. Those of new tokens, from
// `first_new` on, are the mean of the rows before that.
void make_room_for_tokens(const std::set<int32_t>& ids, int64_t first_new, WeightStore& store);

// If those matrices are not the store's, puts them in their place and returns their modules.
std::vector<std::string> replace_embeddings(const PeftAdapter& adapter, WeightStore& store);

}  // namespace shardtune
