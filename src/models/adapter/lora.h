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

// The part of an adapter that belongs to one matrix, which may be an expert's.
struct LowRank {
  std::vector<float> a;  // [rank, in]
  std::vector<float> b;  // [out, rank]
};
LowRank factors_of(const Weight& weight, const AdapterSpec& adapter,
                   std::span<const NamedTensor> trained);

// Adds what the adapter computes to the values of `weight`, [out, in]. `trained` holds its tensors.
void fold_into(std::vector<float>& matrix, const Weight& weight, const AdapterSpec& adapter,
               std::span<const NamedTensor> trained);

}  // namespace shardtune
