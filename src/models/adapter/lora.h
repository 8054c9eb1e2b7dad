#pragma once
// LoRA as PEFT stores it: the names of its tensors, their first values, and how they merge.

#include <span>
#include <string>
#include <vector>

#include "io/tensor.h"
#include "ops/module.h"

namespace shardtune {

// One factor starts as zeros, so a new adapter adds nothing. Their names begin with `owner`.
AdapterSpec lora_for(const Module& module, const std::string& owner, int64_t rank, double scale,
                     double dropout);
// DoRA's. It starts as the lengths of the frozen rows.
Weight magnitude_for(const Module& module);
// They start as the frozen rows of those tokens.
TokenRows token_rows_for(const Module& module, const std::vector<int32_t>& ids);

// The part of an adapter that belongs to one matrix, which may be an expert's.
struct LowRank {
  std::vector<float> a;  // [rank, in]
  std::vector<float> b;  // [out, rank]
};
LowRank factors_of(const Weight& weight, const AdapterSpec& adapter,
                   std::span<const NamedTensor> trained);

// Makes the values of `weight`, as it is held, compute what it does with its adapter or its trained
// rows. `trained` holds their tensors.
void fold_into(std::vector<float>& matrix, const Weight& weight, const Treatment& treatment,
               std::span<const NamedTensor> trained);

}  // namespace shardtune
