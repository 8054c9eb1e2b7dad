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

// A tensor's values in the order that its weight holds them.
std::vector<float> held_values(const Weight& weight, const NamedTensor& tensor);

// Overwrites the parameters that `tensors` has, which check_adapter_fits has passed.
void fill_parameters(const std::vector<Weight>& weights, const ParameterLayout& layout,
                     std::span<const NamedTensor> tensors, float* flat);

// What an adapter's tensors are for.
enum class AdapterRole : uint8_t { Start, Finished, Reference };

inline bool takes_values_from(const Weight& weight, AdapterRole role) {
  return role == AdapterRole::Reference ? weight.of_reference : weight.trainable;
}

// Refuses, naming `source`, a tensor that is missing, has another shape or would go unused. At a
// Start, a module that is trained whole and is new to the adapter begins as the base has it.
void check_adapter_fits(const PeftAdapter& adapter, const std::string& source,
                        const std::vector<Weight>& weights, const WeightStore* store,
                        AdapterRole role);

}  // namespace shardtune
