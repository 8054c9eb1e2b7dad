// ModernBERT: a pre-norm encoder with rotary positions, and windows in two layers of three.

#include "models/blocks.h"
#include "models/family.h"
#include "models/rope.h"

namespace shardtune::models {
namespace {

struct ModernBert {
  Vocabulary vocabulary;
  int64_t hidden = 0;
  int64_t ffn_width = 0;
  float norm_eps = 0;
  bool norm_bias = false;
  LinearOptions attention_linears;
  LinearOptions ffn_linears;
  Activation activation = Activation::Gelu;
  AttentionShape attention;
  std::vector<int64_t> windows;
  Rope full_rope;
  Rope sliding_rope;

  Value norm(Scope g, std::string_view name, Value x) const {
    return g.layer_norm(name, x, norm_eps, norm_bias);
  }
};

Value self_attention(Scope g, const ModernBert& c, Value x, int64_t window) {
  const Sequences tokens = g.tokens();
  const std::vector<Value> qkv = g.split(g.linear("Wqkv", x, 3 * c.hidden, c.attention_linears),
                                         {c.hidden, c.hidden, c.hidden});
  const auto [q, k] =
      g.rope(qkv[0], qkv[1], tokens.positions, window > 0 ? c.sliding_rope : c.full_rope);
  AttentionShape shape = c.attention;
  shape.window = window;
  const Value h = g.attention(q, k, qkv[2], tokens, tokens, shape);
  return g.linear("Wo", h, c.hidden, c.attention_linears);
}

Value feed_forward(Scope g, const ModernBert& c, Value x) {
  const std::vector<Value> halves =
      g.split(g.linear("Wi", x, 2 * c.ffn_width, c.ffn_linears), {c.ffn_width, c.ffn_width});
  return g.linear("Wo", g.activation(c.activation, halves[0], halves[1]), c.hidden, c.ffn_linears);
}

Value forward(Scope root, const ModernBert& c) {
  Value x = c.vocabulary.embed(root, root.tokens().ids, c.hidden);
  x = c.norm(root, "model.embeddings.norm", x);
  for (int64_t i = 0; i < std::ssize(c.windows); ++i) {
    const Scope g = layer_block(root, "model.layers", i);
    const Value h = i == 0 ? x : c.norm(g, "attn_norm", x);
    x = g.add(x, self_attention(g.scope("attn"), c, h, c.windows[i]));
    x = g.add(x, feed_forward(g.scope("mlp"), c, c.norm(g, "mlp_norm", x)));
  }
  return c.norm(root, "model.final_norm", x);
}

std::vector<int64_t> read_local_windows(const Config& config) {
  // Both keys count a token's neighbours: the first on one side, the second on both.
  const int64_t reach = config.size("sliding_window", config.size("local_attention", 128) / 2);
  const int64_t period = config.size("global_attn_every_n_layers", 3);
  return windows_of_layers(config, reach + 1, [&](int64_t layer) { return layer % period != 0; });
}

// The layers before the classifier are pretrained, so they are frozen like the encoder's.
Heads read_heads(const Config& config, const ModernBert& c) {
  HeadSpec per_token = classifier("classifier", true);
  per_token.before = [c, bias = config.get("classifier_bias", false),
                      activation = config.activation("classifier_activation", "gelu")](Scope root,
                                                                                       Value x) {
    x = root.activation(activation, root.linear("head.dense", x, c.hidden, {.bias = bias}));
    return c.norm(root, "head.norm", x);
  };
  const auto pooling = config.get<std::string>("classifier_pooling", "cls");
  if (pooling != "cls" && pooling != "mean")
    config.reject("classifier_pooling", "it is cls or mean");
  HeadSpec pooled = per_token;
  pooled.reads_mean = pooling == "mean";
  HeadSpec masked = c.vocabulary.head_spec();
  masked.options.bias = config.get("decoder_bias", true);
  masked.before = per_token.before;
  return {{Head::Sequence, pooled}, {Head::Token, per_token}, {Head::Masked, masked}};
}

}  // namespace

Family read_modernbert(const Config& config) {
  const int64_t head_dim = config.quotient("hidden_size", "num_attention_heads");
  const ModernBert c{
      .vocabulary = read_vocabulary(config, "model.embeddings.tok_embeddings", "decoder", true,
                                    config.token("pad_token_id", 50283)),
      .hidden = config.size("hidden_size"),
      .ffn_width = config.size("intermediate_size"),
      .norm_eps = config.epsilon("norm_eps", 1e-5),
      .norm_bias = config.get("norm_bias", false),
      .attention_linears = {.bias = config.get("attention_bias", false)},
      .ffn_linears = {.bias = config.get("mlp_bias", false)},
      .activation = config.activation("hidden_activation", "gelu"),
      .attention = scaled_attention(config.size("num_attention_heads"), head_dim, false),
      .windows = read_local_windows(config),
      .full_rope = read_rope_of(config, {kFullLayers, "global_rope_theta", 160000}, head_dim),
      .sliding_rope = read_rope_of(config, {kSlidingLayers, "local_rope_theta", 10000}, head_dim)};
  return {{.max_positions = config.size("max_position_embeddings", 8192),
           .pooling = Pooling::FirstToken},
          [c](Scope root) { return forward(root, c); },
          read_heads(config, c)};
}

}  // namespace shardtune::models
