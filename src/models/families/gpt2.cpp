// GPT-2. Its linears are stored transposed, and one of them makes q, k and v.

#include "models/family.h"

namespace shardtune::models {
namespace {

struct Gpt2 {
  Vocabulary vocabulary;
  int64_t hidden = 0;
  int64_t ffn_width = 0;
  int64_t layers = 0;
  int64_t positions = 0;
  float norm_eps = 0;
  Activation activation = Activation::GeluTanh;
  AttentionShape attention;
  bool scale_by_layer = false;
};

const LinearOptions kConv1D{.bias = true, .transposed = true};

Value block(Scope g, const Gpt2& c, Value x, const Sequences& tokens, int64_t index) {
  AttentionShape shape = c.attention;
  if (c.scale_by_layer) shape.scale /= static_cast<float>(index + 1);

  Value h = g.layer_norm("ln_1", x, c.norm_eps);
  h = g.linear("attn.c_attn", h, 3 * c.hidden, kConv1D);
  const std::vector<Value> qkv = g.split(h, {c.hidden, c.hidden, c.hidden});
  h = g.attention(qkv[0], qkv[1], qkv[2], tokens, tokens, shape);
  x = g.add(x, g.linear("attn.c_proj", h, c.hidden, kConv1D));

  h = g.layer_norm("ln_2", x, c.norm_eps);
  h = g.activation(c.activation, g.linear("mlp.c_fc", h, c.ffn_width, kConv1D));
  return g.add(x, g.linear("mlp.c_proj", h, c.hidden, kConv1D));
}

Value forward(Scope root, const Gpt2& c) {
  const Sequences tokens = root.tokens();
  Value x = c.vocabulary.embed(root, tokens.ids, c.hidden);
  x = root.embed("transformer.wpe", tokens.positions, c.positions, c.hidden, {.addend = x});
  for (int64_t i = 0; i < c.layers; ++i) {
    x = block(layer_block(root, "transformer.h", i), c, x, tokens, i);
  }
  return root.layer_norm("transformer.ln_f", x, c.norm_eps);
}

}  // namespace

Family read_gpt2(const Config& config) {
  const int64_t hidden = config.size("n_embd");
  Gpt2 c{.vocabulary = read_vocabulary(config, "transformer.wte", "lm_head", true),
         .hidden = hidden,
         .ffn_width = config.size("n_inner", 4 * hidden),
         .layers = config.layers("n_layer"),
         .positions = config.size("n_positions", 1024),
         .norm_eps = config.epsilon("layer_norm_epsilon", 1e-5),
         .activation = config.activation("activation_function", "gelu_new"),
         .attention =
             scaled_attention(config.size("n_head"), config.quotient("n_embd", "n_head"), true),
         .scale_by_layer = config.get("scale_attn_by_inverse_layer_idx", false)};
  if (!config.get("scale_attn_weights", true)) c.attention.scale = 1;
  return {
      {.max_positions = c.positions, .peft_default_targets = {"c_attn"}, .fan_in_fan_out = true},
      [c](Scope root) { return forward(root, c); },
      decoder_heads(c.vocabulary, "classifier")};
}

}  // namespace shardtune::models
