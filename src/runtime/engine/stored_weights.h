#pragma once
// Matches a model's weights with a folder's tensors.

#include <optional>
#include <string_view>
#include <vector>

#include "graph/weights.h"
#include "io/weights/weight_store.h"

namespace shardtune {

// The stored module that a weight comes from, or its fused tensor.
std::string_view module_of(const Weight& weight);

// The layout that a weight is imported into, if it is stored quantized.
std::optional<PackedLayout> stored_packing(const WeightStore& store, const Weight& weight);

// Refuses a store that lacks one of the weights or has it in another shape, and one that has
// layers or biases which the model would leave out.
void check_stored_weights(const WeightStore& store, const std::vector<Weight>& weights);

}  // namespace shardtune
