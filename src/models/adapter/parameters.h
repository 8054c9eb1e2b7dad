#pragma once
// Between the engine's flat buffer of parameters and an adapter's named tensors.

#include <span>
#include <vector>

#include "graph/weights.h"
#include "io/peft/adapter.h"

namespace shardtune {

class WeightStore;

int64_t count_trainable(const std::vector<Weight>& weights);

std::vector<NamedTensor> tensors_of_parameters(const std::vector<Weight>& weights,
                                               const ParameterLayout& layout, const float* flat);

// Overwrites the parameters that `tensors` has, which check_adapter_fits has passed.
void fill_parameters(const std::vector<Weight>& weights, const ParameterLayout& layout,
                     std::span<const NamedTensor> tensors, float* flat);

// Refuses, naming `source`, a tensor that is missing, has another shape or would go unused. In
// training, a module that is trained whole and is new to the adapter starts from the base.
void check_adapter_fits(const PeftAdapter& adapter, const std::string& source,
                        const std::vector<Weight>& weights, const WeightStore* store,
                        bool training);

}  // namespace shardtune
