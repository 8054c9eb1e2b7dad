// gpt-oss: sinks in attention, windows in every other layer, and experts with biases and a clamped
// gate.

#include "models/families/llama.h"
#include "models/mixture.h"

namespace shardtune::models {

const char* const kGptOssDefaults = R"({
  "num_local_experts": 128, "num_experts_per_tok": 4, "head_dim": 64, "num_key_value_heads": 8,
  "sliding_window": 128, "rms_norm_eps": 1e-5,
  "rope_parameters": {"rope_type": "yarn", "factor": 32.0, "truncate": false,
                      "original_max_position_embeddings": 4096}})";

Family read_gpt_oss(const Config& config) {
  Mixture mixture = read_mixture(config, {.activation = nullptr}, "mlp.router", "mlp.experts");
  mixture.router_options.bias = true;
  mixture.clamped = {static_cast<float>(config.positive("swiglu_limit", 7)),
                     static_cast<float>(config.positive("swiglu_alpha", 1.702))};
  // Gate and up alternate, so they are one matrix.
  mixture.gate_up.parts = 1;
  mixture.gate_up.bias = "mlp.experts.gate_up_proj_bias";
  mixture.gate_up.transposed = mixture.down.transposed = true;
  const auto experts = [mixture](Scope layer, int64_t /*index*/, Value x) {
    const Routing routing = mixture.route(layer, x);
    const Value weights = layer.expert_weights(routing, mixture.weighing);
    const Value biases =
        layer.weighted_biases("mlp.experts.down_proj_bias", weights, layer.width(x));
    return layer.add(biases, mixture.mix(layer, x, routing, weights));
  };
  const bool bias = config.get("attention_bias", true);
  return read_variant(config,
                      {.qkv_bias = bias,
                       .output_bias = bias,
                       .has_sinks = true,
                       .experts = experts,
                       .windows = windows_of_layers(config, read_window(config),
                                                    [](int64_t layer) { return layer % 2 == 0; }),
                       .default_positions = 131072,
                       .default_theta = 150000});
}

}  // namespace shardtune::models
