// SmolLM3: Llama, with some layers that have no rotary positions and may have a window instead.

#include "models/families/llama.h"

namespace shardtune::models {
namespace {

std::vector<bool> read_layers_without_rope(const Config& config) {
  std::vector<bool> without(config.layers("num_hidden_layers"));
  // Despite its name, the list has a 1 where a layer does have them.
  const auto listed = config.find<std::vector<int64_t>>("no_rope_layers");
  if (listed && listed->size() < without.size())
    config.reject("no_rope_layers", "it must have an entry for each of num_hidden_layers");
  for (int64_t i = 0; i < std::ssize(without); ++i)
    without[i] = (listed ? (*listed)[i] : (i + 1) % config.size("no_rope_layer_interval", 4)) == 0;
  return without;
}

}  // namespace

Family read_smollm3(const Config& config) {
  const bool bias = config.get("attention_bias", false);
  const std::vector<bool> without_rope = read_layers_without_rope(config);
  const bool has_window = config.get("use_sliding_window", false) && config.has("sliding_window");
  return read_variant(
      config, {.qkv_bias = bias,
               .output_bias = bias,
               .mlp_bias = config.get("mlp_bias", false),
               .windows = windows_of_layers(config, has_window ? read_window(config) : 0,
                                            [&](int64_t layer) { return without_rope[layer]; }),
               .without_rope = without_rope,
               .default_kv_heads = 4,
               .default_positions = 32768,
               .default_theta = 2e6,
               .tied_by_default = true});
}

}  // namespace shardtune::models
