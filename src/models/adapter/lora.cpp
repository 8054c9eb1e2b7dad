#include "models/adapter/lora.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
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

void hold_transposed(Weight& weight) {
  weight.transposed = true;
  std::swap(weight.layout.rows, weight.layout.cols);
}

AdapterSpec lora_for_embedding(const Module& module, int64_t rank, double scale) {
  AdapterSpec adapter{
      .scale = static_cast<float>(scale),
      .down =
          factor(module.path + ".lora_embedding_A", WeightRole::LoraA, rank, module.out_features),
      .up = factor(module.path + ".lora_embedding_B", WeightRole::LoraB, module.in_features, rank),
      .rank = rank};
  hold_transposed(adapter.down);  // so that a token's numbers lie together
  adapter.up.start = [](uint64_t key, int64_t index) { return random_normal(key, index); };
  return adapter;
}

void bring_rows_to(std::vector<float>& matrix, const std::vector<float>& magnitudes) {
  const size_t cols = matrix.size() / magnitudes.size();
  for (size_t index = 0; index < magnitudes.size(); ++index) {
    const std::span row = std::span(matrix).subspan(index * cols, cols);
    const double norm = std::sqrt(std::transform_reduce(row.begin(), row.end(), row.begin(), 0.0));
    if (norm == 0) continue;
    for (float& value : row) value *= static_cast<float>(magnitudes[index] / norm);
  }
}

}  // namespace

AdapterSpec lora_for(const Module& module, const std::string& owner, int64_t rank, double scale,
                     double dropout) {
  if (module.kind == ModuleKind::Embedding) return lora_for_embedding(module, rank, scale);
  const int64_t ranks = rank * std::max<int64_t>(module.experts, 1);
  AdapterSpec adapter{
      .scale = static_cast<float>(scale),
      .dropout = static_cast<float>(dropout),
      .down = factor(owner + ".lora_A.weight", WeightRole::LoraA, ranks, module.in_features),
      .up = factor(owner + ".lora_B.weight", WeightRole::LoraB, module.out_features, ranks),
      .rank = rank};
  // As stored, one expert's numbers would lie far apart.
  if (module.kind == ModuleKind::Experts) hold_transposed(adapter.up);
  const float bound = 1 / std::sqrt(static_cast<float>(module.in_features));
  adapter.down.start = [bound](uint64_t key, int64_t index) {
    return (2 * random_uniform(key, index) - 1) * bound;
  };
  return adapter;
}

Weight magnitude_for(const Module& module) {
  Weight lengths =
      factor(module.path + ".lora_magnitude_vector", WeightRole::Magnitude, 1, module.out_features);
  lengths.shape = {module.out_features};
  return lengths;
}

TokenRows token_rows_for(const Module& module, const std::vector<int32_t>& ids) {
  if (const int32_t last = std::ranges::max(ids); last >= module.out_features)
    refuse("an adapter has a row for token {}, but {} has only {}", last, module.path,
           module.out_features);
  return {ids, factor(module.token_table + ".token_adapter.trainable_tokens_delta",
                      WeightRole::TokenRows, std::ssize(ids), module.in_features)};
}

LowRank factors_of(const Weight& weight, const AdapterSpec& adapter,
                   std::span<const NamedTensor> trained) {
  const NamedTensor& all_a = *find_tensor(trained, adapter.down.name);
  const NamedTensor& all_b = *find_tensor(trained, adapter.up.name);
  const ExpertPart part = weight.of_expert.value_or(ExpertPart{});
  const int64_t rank = adapter.rank;
  // An embedding is the transpose of a linear.
  if (adapter.down.transposed) {
    return {transposed(all_b.floats(), weight.layout.cols, rank),
            transposed(all_a.floats(), rank, weight.layout.rows)};
  }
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

void fold_into(std::vector<float>& matrix, const Weight& weight, const Treatment& treatment,
               std::span<const NamedTensor> trained) {
  if (const auto& adapter = treatment.adapter) {
    const auto [a, b] = factors_of(weight, *adapter, trained);
    add_low_rank(matrix, b, a, adapter->rank, adapter->scale);
    if (adapter->magnitude)
      bring_rows_to(matrix, find_tensor(trained, adapter->magnitude->name)->floats());
  }
  if (const auto& tokens = treatment.tokens) {
    const std::vector<float> rows = find_tensor(trained, tokens->rows.name)->floats();
    const int64_t cols = weight.layout.cols;
    for (int64_t row = 0; row < std::ssize(tokens->ids); ++row)
      std::copy_n(&rows[row * cols], cols, &matrix[tokens->ids[row] * cols]);
  }
}

}  // namespace shardtune
