#include "models/adapter/lora.h"

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "quant/dense.h"

namespace shardtune {
namespace {

Weight factor(std::string name, WeightRole role, int64_t rows, int64_t cols) {
  return {.name = std::move(name),
          .role = role,
          .shape = {rows, cols},
          .layout = {.rows = rows, .cols = cols},
          .trainable = true};
}

}  // namespace

AdapterSpec lora_for(const Module& module, const std::string& owner, int64_t rank, double scale,
                     double dropout) {
  const int64_t ranks = rank * std::max<int64_t>(module.experts, 1);
  AdapterSpec adapter{
      .scale = static_cast<float>(scale),
      .dropout = static_cast<float>(dropout),
      .down = factor(owner + ".lora_A.weight", WeightRole::LoraA, ranks, module.in_features),
      .up = factor(owner + ".lora_B.weight", WeightRole::LoraB, module.out_features, ranks),
      .rank = rank};
  if (module.kind == ModuleKind::Experts) {
    // As stored, one expert's numbers would lie far apart.
    adapter.up.transposed = true;
    std::swap(adapter.up.layout.rows, adapter.up.layout.cols);
  }
  const float bound = 1 / std::sqrt(static_cast<float>(module.in_features));
  adapter.down.start = [bound](uint64_t key, int64_t index) {
    return (2 * random_uniform(key, index) - 1) * bound;
  };
  return adapter;
}

LowRank factors_of(const Weight& weight, const AdapterSpec& adapter,
                   std::span<const NamedTensor> trained) {
  const NamedTensor& all_a = *find_tensor(trained, adapter.down.name);
  const NamedTensor& all_b = *find_tensor(trained, adapter.up.name);
  const ExpertPart part = weight.of_expert.value_or(ExpertPart{});
  const int64_t rank = adapter.rank;
  const int64_t experts = all_a.shape[0] / rank;
  const auto read = [](const NamedTensor& tensor, int64_t first, int64_t count, float* to) {
    to_float(&tensor.bytes[first * size_of(tensor.dtype)], tensor.dtype, count, to);
  };
  std::vector<float> a(rank * weight.layout.cols);
  read(all_a, part.expert * std::ssize(a), std::ssize(a), a.data());
  std::vector<float> b(weight.layout.rows * rank);
  for (int64_t i = 0; i < std::ssize(b); ++i)
    read(all_b, (part.first_row * rank + i) * experts + part.expert, 1, &b[i]);
  return {std::move(a), std::move(b)};
}

void fold_into(std::vector<float>& matrix, const Weight& weight, const AdapterSpec& adapter,
               std::span<const NamedTensor> trained) {
  const auto [a, b] = factors_of(weight, adapter, trained);
  add_low_rank(matrix, b, a, adapter.rank, adapter.scale);
}

}  // namespace shardtune
