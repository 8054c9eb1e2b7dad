// Llama, and the families that differ from it in a few settings: Mistral, Qwen2 and Qwen3.

#include "models/families/llama.h"

#include "core/error.h"
#include "models/rope.h"

namespace shardtune::models {
namespace {

struct Llama {
  LlamaVariant variant;
  Vocabulary vocabulary;
  int64_t hidden = 0;
  int64_t ffn_width = 0;
  float norm_eps = 0;
  Activation activation = Activation::Silu;
  AttentionShape attention;
  Rope rope;
};

Value scaled(Scope g, Value x, float factor) { return factor == 1 ? x : g.scale(x, factor); }

Value self_attention(Scope g, const Llama& c, Value x, const Sequences& tokens, int64_t layer) {
  AttentionShape shape = c.attention;
  shape.window = c.variant.windows[layer];
  const LinearOptions qkv{.bias = c.variant.qkv_bias};
  Value q = g.linear("q_proj", x, shape.heads * shape.head_dim, qkv);
  Value k = g.linear("k_proj", x, shape.kv_heads * shape.head_dim, qkv);
  const Value v = g.linear("v_proj", x, shape.kv_heads * shape.head_dim, qkv);
  if (c.variant.head_norms) {
    q = g.rms_norm("q_norm", q, c.norm_eps, shape.head_dim);
    k = g.rms_norm("k_norm", k, c.norm_eps, shape.head_dim);
  }
  if (c.variant.without_rope.empty() || !c.variant.without_rope[layer])
    std::tie(q, k) = g.rope(q, k, tokens.positions, c.rope);
  const Value h = g.attention(q, k, v, tokens, tokens, shape);
  return g.linear("o_proj", h, c.hidden, {.bias = c.variant.output_bias});
}

Value feed_forward(Scope g, const Llama& c, Value x) {
  const LinearOptions options{.bias = c.variant.mlp_bias};
  const Value gate = g.linear("gate_proj", x, c.ffn_width, options);
  const Value up = g.linear("up_proj", x, c.ffn_width, options);
  return g.linear("down_proj", g.activation(c.activation, gate, up), c.hidden, options);
}

Value forward(Scope root, const Llama& c) {
  const Sequences tokens = root.tokens();
  Value x = scaled(root, c.vocabulary.embed(root, tokens.ids, c.hidden), c.variant.embedding_scale);
  for (int64_t i = 0; i < std::ssize(c.variant.windows); ++i) {
    const Scope g = layer_block(root, "model.layers", i);
    Value h = g.rms_norm("input_layernorm", x, c.norm_eps);
    h = self_attention(g.scope("self_attn"), c, h, tokens, i);
    x = g.add(x, scaled(g, h, c.variant.branch_scale));
    h = g.rms_norm("post_attention_layernorm", x, c.norm_eps);
    x = g.add(x, scaled(g, feed_forward(g.scope("mlp"), c, h), c.variant.branch_scale));
  }
  return scaled(root, root.rms_norm("model.norm", x, c.norm_eps), c.variant.output_scale);
}

AttentionShape read_attention(const Config& config, const LlamaVariant& variant) {
  const int64_t heads = config.size("num_attention_heads");
  const int64_t head_dim = config.has("head_dim") || variant.default_head_dim
                               ? config.size("head_dim", variant.default_head_dim)
                               : config.quotient("hidden_size", "num_attention_heads");
  AttentionShape shape = scaled_attention(heads, head_dim, true);
  shape.scale = variant.score_scale.value_or(shape.scale);
  constexpr std::string_view kKey = "num_key_value_heads";
  shape.kv_heads =
      config.size(kKey, config.contains(kKey) ? heads : variant.default_kv_heads.value_or(heads));
  if (heads % shape.kv_heads != 0) {
    refuse("{}: num_attention_heads ({}) must be a multiple of {} ({})", config.source(), heads,
           kKey, shape.kv_heads);
  }
  return shape;
}

std::vector<int64_t> read_qwen_windows(const Config& config) {
  const auto first = config.get<int64_t>("max_window_layers", 28);
  return read_windows(config, config.get("use_sliding_window", false),
                      [first](int64_t layer) { return layer >= first; });
}

bool every_layer(int64_t /*layer*/) { return true; }

}  // namespace

std::vector<int64_t> read_windows(const Config& config, bool enabled,
                                  const std::function<bool(int64_t layer)>& slides) {
  const bool off = !enabled || (config.contains("sliding_window") && !config.has("sliding_window"));
  const int64_t window = off ? 0 : config.size("sliding_window", 4096);
  const auto types = config.find<std::vector<std::string>>("layer_types");
  std::vector<int64_t> windows(config.layers("num_hidden_layers"));
  if (types && types->size() != windows.size()) {
    config.reject("layer_types", "it must have one entry for each of num_hidden_layers");
  }
  for (int64_t i = 0; i < std::ssize(windows); ++i) {
    const bool has_window = types ? (*types)[i] == "sliding_attention" : slides(i);
    if (types && (has_window ? off : (*types)[i] != "full_attention")) {
      config.reject("layer_types", "a layer is full_attention, or sliding_attention with a window");
    }
    windows[i] = has_window ? window : 0;
  }
  return windows;
}

Family read_variant(const Config& config, const LlamaVariant& variant) {
  if (!config.get("token_classification_bias", true)) {
    config.reject("token_classification_bias", "a token classifier has a bias");
  }
  const AttentionShape attention = read_attention(config, variant);
  const RopeSettings rotary = read_rope(
      config, attention.head_dim, config.size("max_position_embeddings", variant.default_positions),
      variant.default_theta);
  const Llama c{
      .variant = variant,
      .vocabulary = read_vocabulary(config, "model.embed_tokens", "lm_head",
                                    variant.tied_by_default, config.token("pad_token_id")),
      .hidden = config.size("hidden_size"),
      .ffn_width = config.size("intermediate_size"),
      .norm_eps = config.epsilon("rms_norm_eps", 1e-6),
      .activation = config.activation("hidden_act", "silu"),
      .attention = attention,
      .rope = rotary.rope};
  return {{.max_positions = rotary.max_positions, .peft_default_targets = {"q_proj", "v_proj"}},
          [c](Scope root) { return forward(root, c); },
          decoder_heads(c.vocabulary, "score")};
}

LlamaVariant read_llama_variant(const Config& config) {
  const bool bias = config.get("attention_bias", false);
  return {.qkv_bias = bias,
          .output_bias = bias,
          .mlp_bias = config.get("mlp_bias", false),
          .windows = read_windows(config, false, every_layer),
          .default_positions = 2048};
}

Family read_llama(const Config& config) { return read_variant(config, read_llama_variant(config)); }

Family read_mistral(const Config& config) {
  return read_variant(config, {.windows = read_windows(config, true, every_layer),
                               .default_kv_heads = 8,
                               .default_positions = 131072});
}

Family read_qwen2(const Config& config) {
  return read_variant(config, {.qkv_bias = true,
                               .windows = read_qwen_windows(config),
                               .default_kv_heads = 32,
                               .default_positions = 32768});
}

Family read_qwen3(const Config& config) {
  const bool bias = config.get("attention_bias", false);
  return read_variant(config, {.qkv_bias = bias,
                               .output_bias = bias,
                               .head_norms = true,
                               .windows = read_qwen_windows(config),
                               .default_kv_heads = 32,
                               .default_head_dim = 128,
                               .default_positions = 32768});
}

}  // namespace shardtune::models
