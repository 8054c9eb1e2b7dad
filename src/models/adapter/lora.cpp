#include "models/adapter/lora.h"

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

AdapterSpec lora_for(const Module& linear, int64_t rank, double scale, double dropout) {
  AdapterSpec adapter{
      .scale = static_cast<float>(scale),
      .dropout = static_cast<float>(dropout),
      .down = factor(linear.path + ".lora_A.weight", WeightRole::LoraA, rank, linear.in_features),
      .up = factor(linear.path + ".lora_B.weight", WeightRole::LoraB, linear.out_features, rank)};
  const float bound = 1 / std::sqrt(static_cast<float>(linear.in_features));
  adapter.down.start = [bound](uint64_t key, int64_t index) {
    return (2 * random_uniform(key, index) - 1) * bound;
  };
  return adapter;
}

void fold_into(std::vector<float>& matrix, const AdapterSpec& adapter,
               std::span<const NamedTensor> trained) {
  add_low_rank(matrix, find_tensor(trained, adapter.up.name)->floats(),
               find_tensor(trained, adapter.down.name)->floats(), adapter.rank(), adapter.scale);
}

}  // namespace shardtune
