// Qwen3 with experts, in all layers or in some.

#include <algorithm>

#include "models/families/llama.h"
#include "models/mixture.h"

namespace shardtune::models {

const char* const kQwen3MoeDefaults = R"({
  "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
  "intermediate_size": 6144, "num_key_value_heads": 4})";

Family read_qwen3_moe(const Config& config) {
  Mixture mixture = read_qwen_mixture(config);
  if (!config.get("norm_topk_prob", false)) mixture.weighing = Weighing::AmongAll;
  const auto dense = config.get<std::vector<int64_t>>("mlp_only_layers", {});
  const int64_t period = config.size("decoder_sparse_step", 1);
  const auto experts = [=](Scope layer, int64_t index, Value x) {
    const bool is_sparse = (index + 1) % period == 0 && std::ranges::count(dense, index) == 0;
    return is_sparse ? mixture(layer, x) : Value{};
  };
  const bool bias = config.get("attention_bias", false);
  const int64_t window = config.get("use_sliding_window", false) ? read_window(config) : 0;
  return read_variant(config, {.qkv_bias = bias,
                               .output_bias = bias,
                               .head_norms = true,
                               .experts = experts,
                               .windows = std::vector(config.layers("num_hidden_layers"), window),
                               .default_positions = 32768});
}

}  // namespace shardtune::models
