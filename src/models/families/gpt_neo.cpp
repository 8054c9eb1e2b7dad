// GPT-Neo. Scores are not scaled, and local layers see a window.

#include "models/family.h"

namespace shardtune::models {
namespace {

struct GptNeo {
  Vocabulary vocabulary;
  int64_t hidden = 0;
  int64_t ffn_width = 0;
  int64_t positions = 0;
  float norm_eps = 0;
  Activation activation = Activation::GeluTanh;
  std::vector<AttentionShape> layers;
};

Value block(Scope g, const GptNeo& c, Value x, const Sequences& tokens,
            const AttentionShape& shape) {
  const Scope attn = g.scope("attn.attention");
  Value h = g.layer_norm("ln_1", x, c.norm_eps);
  const Value q = attn.linear("q_proj", h, c.hidden);
  const Value k = attn.linear("k_proj", h, c.hidden);
  const Value v = attn.linear("v_proj", h, c.hidden);
  h = attn.attention(q, k, v, tokens, tokens, shape);
  x = g.add(x, attn.linear("out_proj", h, c.hidden, {.bias = true}));

  h = g.layer_norm("ln_2", x, c.norm_eps);
  h = g.activation(c.activation, g.linear("mlp.c_fc", h, c.ffn_width, {.bias = true}));
  return g.add(x, g.linear("mlp.c_proj", h, c.hidden, {.bias = true}));
}

Value forward(Scope root, const GptNeo& c) {
  const Sequences tokens = root.tokens();
  Value x = c.vocabulary.embed(root, tokens.ids, c.hidden);
  x = root.embed("transformer.wpe", tokens.positions, c.positions, c.hidden, {.addend = x});
  for (int64_t i = 0; i < std::ssize(c.layers); ++i) {
    x = block(layer_block(root, "transformer.h", i), c, x, tokens, c.layers[i]);
  }
  return root.layer_norm("transformer.ln_f", x, c.norm_eps);
}

// attention_types holds pairs of a pattern and how often it repeats. Empty if it is malformed.
std::vector<std::string> expand_attention_types(const Config& config, int64_t layers) {
  std::vector<std::string> kinds;
  for (const Json& entry : config.get<std::vector<Json>>("attention_types", {})) {
    const auto run = entry.as<std::vector<Json>>().value_or(std::vector<Json>());
    if (run.size() != 2) return {};
    const auto pattern = run[0].as<std::vector<std::string>>();
    const auto repeats = run[1].as<int64_t>();
    if (!pattern || !repeats) return {};
    for (int64_t i = 0; i < std::min(*repeats, layers + 1); ++i) {
      kinds.insert(kinds.end(), pattern->begin(), pattern->end());
    }
  }
  return kinds;
}

std::vector<AttentionShape> read_layers(const Config& config) {
  const int64_t count = config.layers("num_layers");
  const std::string_view key =
      config.has("attention_layers") ? "attention_layers" : "attention_types";
  const auto kinds = config.get("attention_layers", expand_attention_types(config, count));
  const int64_t heads = config.size("num_heads");
  std::vector<AttentionShape> layers;
  for (const std::string& kind : kinds) {
    if (kind != "global" && kind != "local") config.reject(key, "a layer is global or local");
    layers.push_back({.heads = heads,
                      .kv_heads = heads,
                      .head_dim = config.quotient("hidden_size", "num_heads"),
                      .causal = true,
                      .window = kind == "local" ? config.size("window_size", 256) : 0});
  }
  if (std::ssize(layers) != count) config.reject(key, "it must give a kind to each of num_layers");
  return layers;
}

}  // namespace

Family read_gpt_neo(const Config& config) {
  const int64_t hidden = config.size("hidden_size");
  const GptNeo c{.vocabulary = read_vocabulary(config, "transformer.wte", "lm_head", true),
                 .hidden = hidden,
                 .ffn_width = config.size("intermediate_size", 4 * hidden),
                 .positions = config.size("max_position_embeddings", 2048),
                 .norm_eps = config.epsilon("layer_norm_epsilon", 1e-5),
                 .activation = config.activation("activation_function", "gelu_new"),
                 .layers = read_layers(config)};
  return {{.max_positions = c.positions, .peft_default_targets = {"q_proj", "v_proj"}},
          [c](Scope root) { return forward(root, c); },
          decoder_heads(c.vocabulary, "classifier")};
}

}  // namespace shardtune::models
