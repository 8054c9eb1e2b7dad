// Mixtral: Mistral with experts.

#include "models/families/llama.h"
#include "models/mixture.h"

namespace shardtune::models {

const char* const kMixtralDefaults = R"({
  "num_local_experts": 8, "num_experts_per_tok": 2, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
  "sliding_window": null, "bos_token_id": 1, "eos_token_id": 2})";

Family read_mixtral(const Config& config) {
  Mixture mixture = read_mixture(config, {}, "mlp.gate", "mlp.experts");
  if (!has_fused_experts(config)) {
    mixture.router_options.stored_as = "block_sparse_moe.gate";
    store_one_by_one(mixture, "block_sparse_moe.experts", {"w1", "w3", "w2"});
  }
  return read_variant(
      config,
      {.experts = [mixture](Scope layer, int64_t /*index*/, Value x) { return mixture(layer, x); },
       .windows = std::vector(config.layers("num_hidden_layers"), read_window(config)),
       .default_positions = 131072,
       .default_theta = 1e6});
}

}  // namespace shardtune::models
