#pragma once
// LoRA as PEFT stores it: the names of its tensors, their first values, and how they merge.

#include <span>
#include <vector>

#include "io/tensor.h"
#include "ops/module.h"

namespace shardtune {

// A starts uniform and B zero, so a new adapter adds nothing.
AdapterSpec lora_for(const Module& linear, int64_t rank, double scale, double dropout);

// Adds what the adapter computes to its linear's matrix, [out, in]. `trained` holds its tensors.
void fold_into(std::vector<float>& matrix, const AdapterSpec& adapter,
               std::span<const NamedTensor> trained);

}  // namespace shardtune
