// Gemma 4's config, as it is published and as transformers saves it again.

#include <algorithm>

#include "core/error.h"
#include "models/families/gemma4.h"
#include "models/rope.h"

namespace shardtune::models {
namespace {

constexpr const char* kSharedDefaults = R"({
  "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
  "rope_parameters": {
    "sliding_attention": {"rope_theta": 1e4},
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}}})";

// The config, with what differs in one layer.
Config config_of_layer(const Config& config, int64_t layer, bool is_full) {
  Json own = config.json();
  if (config.contains("per_layer_config")) {
    const auto all = config.get("per_layer_config", JsonObject());
    // Its keys are padded with zeros to one length.
    const size_t digits = all.keys().empty() ? 0 : all.keys().front().size();
    const Config changes(all.get(fmt::format("{:0{}}", layer, digits),
                                 all.get(std::to_string(layer), JsonObject())));
    for (const auto& [key, value] : changes.json().members()) {
      if (key != "head_dim" && key != "num_key_value_heads")
        changes.reject(key, "layers differ only in their heads");
      own.set(key, value);
    }
  } else if (is_full) {
    own.set("head_dim", config.size("global_head_dim", 512));
    if (config.get("attention_k_eq_v", false) && config.has("num_global_key_value_heads"))
      own.set("num_key_value_heads", config.size("num_global_key_value_heads"));
  }
  return Config({own, config.source()});
}

void check_keys_to_share(const Config& config, const std::vector<Gemma4Layer>& earlier,
                         const Gemma4Layer& layer) {
  const auto is_owner = [&](const Gemma4Layer& other) {
    return !other.shares_keys && other.attention.window == layer.attention.window;
  };
  const auto owner = std::find_if(earlier.rbegin(), earlier.rend(), is_owner);
  if (owner == earlier.rend() || owner->attention != layer.attention)
    config.reject("num_kv_shared_layers",
                  "a layer shares the keys of an earlier one of its kind and size");
}

std::vector<Gemma4Layer> read_gemma4_layers(const Config& config) {
  std::vector<int64_t> windows = windows_of_layers(
      config, config.size("sliding_window"), [](int64_t layer) { return (layer + 1) % 6 != 0; });
  windows.back() = 0;
  const int64_t first_shared = std::ssize(windows) - config.get<int64_t>("num_kv_shared_layers", 0);
  std::vector<Gemma4Layer> layers;
  for (int64_t i = 0; i < std::ssize(windows); ++i) {
    const bool is_full = windows[i] == 0;
    Gemma4Layer layer{
        .attention = read_grouped_attention(config_of_layer(config, i, is_full)),
        .shares_keys = i >= first_shared,
        .keys_are_values = is_full && config.get("attention_k_eq_v", false),
        .feed_forward = {config.size("intermediate_size"),
                         config.activation("hidden_activation", "gelu_pytorch_tanh")}};
    layer.attention.scale = 1;
    layer.attention.window = windows[i];
    layer.rope = read_rope_of(config,
                              {is_full ? kFullLayers : kSlidingLayers, "rope_theta",
                               is_full ? 1e6 : 1e4, /*is_scaled=*/false},
                              layer.attention.head_dim);
    if (layer.shares_keys) check_keys_to_share(config, layers, layer);
    if (layer.shares_keys && config.get("use_double_wide_mlp", false))
      layer.feed_forward.width *= 2;
    layers.push_back(layer);
  }
  return layers;
}

Gemma4 read_common(const Config& given) {
  const Config config = given.with_defaults(kSharedDefaults);
  if (config.get<std::string>("use_bidirectional_attention", "vision") != "vision")
    config.reject("use_bidirectional_attention", "it runs as a decoder");
  return {.body = config.body(),
          .vocabulary = read_gemma_vocabulary(config),
          .hidden = config.size("hidden_size"),
          .stream = {{config.epsilon("rms_norm_eps", 1e-6)}},
          .attention_bias = config.get("attention_bias", false),
          .layers = read_gemma4_layers(config)};
}

Family family_of(const Config& config, const Gemma4& c) {
  return with_own_classifier({{.max_positions = config.size("max_position_embeddings"),
                               .peft_default_targets = {"q_proj", "v_proj"},
                               .has_experts = c.mixture.has_value()},
                              [c](Scope root) { return forward(root, c); },
                              decoder_heads(c.vocabulary, "")});
}

}  // namespace

const char* const kGemma4Defaults = R"({
  "vocab_size": 262144, "max_position_embeddings": 131072, "sliding_window": 512,
  "hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144,
  "hidden_activation": "gelu_pytorch_tanh", "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0})";

const char* const kGemma4UnifiedDefaults = R"({
  "vocab_size": 262144, "max_position_embeddings": 262144, "sliding_window": 1024,
  "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0})";

Gemma4 read_gemma4_settings(const Config& config) {
  Gemma4 c = read_common(config);
  if (config.get<std::string>("model_type").starts_with("gemma4_unified")) return c;
  if (config.is_set("hidden_size_per_layer_input")) {
    c.layer_input_width = config.size("hidden_size_per_layer_input");
    c.layer_input_rows = config.size("vocab_size_per_layer_input");
    if (c.layer_input_rows < c.vocabulary.size)
      config.reject("vocab_size_per_layer_input", "every token needs a row, added ones too");
  }
  if (config.get("enable_moe_block", false)) {
    c.mixture = read_mixture(
        config, {"num_experts", "top_k_experts", "moe_intermediate_size", "hidden_activation"},
        "router.proj", "experts");
    c.mixture->router_options = {.is_router = true};
  }
  return c;
}

Family read_gemma4(const Config& config) { return family_of(config, read_gemma4_settings(config)); }

}  // namespace shardtune::models
