// Granite with experts.

#include "models/families/llama.h"
#include "models/mixture.h"

namespace shardtune::models {

const char* const kGraniteMoeDefaults = R"({"num_local_experts": 8, "num_experts_per_tok": 2})";

Family read_granitemoe(const Config& config) {
  Mixture mixture = read_mixture(config, {}, "block_sparse_moe.router", "block_sparse_moe.experts");
  if (!has_fused_experts(config)) {
    mixture.router_options.stored_as = "block_sparse_moe.router.layer";
    mixture.gate_up.fused = "block_sparse_moe.input_linear.weight";
    mixture.down.fused = "block_sparse_moe.output_linear.weight";
  }
  LlamaVariant variant = read_granite_variant(config);
  variant.experts = [mixture](Scope layer, int64_t /*index*/, Value x) {
    return mixture(layer, x);
  };
  return with_own_classifier(read_variant(config, variant));
}

}  // namespace shardtune::models
