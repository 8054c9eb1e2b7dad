#pragma once
// LoRA as PEFT stores it: the names of its tensors, their first values, and how they merge.

#include <span>
#include <string>
#include <vector>

#include "io/tensor.h"
#include "ops/module.h"

namespace shardtune {

// A starts uniform and B zero, so a new adapter adds nothing. Their names begin with `owner`.
AdapterSpec lora_for(const Module& module, const std::string& owner, int64_t rank, double scale,
                     double dropout);

// Adds what the adapter computes to the values of `weight`, [out, in]. `trained` holds its tensors.
void fold_into(std::vector<float>& matrix, const Weight& weight, const AdapterSpec& adapter,
               std::span<const NamedTensor> trained);

}  // namespace shardtune
