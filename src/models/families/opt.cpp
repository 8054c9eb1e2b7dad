// OPT. The 350m model normalizes after each residual, and has a narrower embedding.

#include <algorithm>

#include "models/family.h"

namespace shardtune::models {
namespace {

constexpr float kNormEps = 1e-5F;
constexpr int32_t kFirstPositionRow = 2;

struct Opt {
  Vocabulary vocabulary;
  int64_t hidden = 0;
  int64_t embedding_width = 0;
  int64_t ffn_width = 0;
  int64_t layers = 0;
  int64_t positions = 0;
  bool pre_norm = true;
  bool last_norm = true;
  LinearOptions linear;
  Activation activation = Activation::Relu;
  AttentionShape attention;
};

template <typename Branch>
Value residual(Scope g, const Opt& c, std::string_view norm, Value x, Branch branch) {
  if (c.pre_norm) return g.add(x, branch(g.layer_norm(norm, x, kNormEps)));
  return g.layer_norm(norm, g.add(x, branch(x)), kNormEps);
}

Value block(Scope g, const Opt& c, Value x, const Sequences& tokens) {
  x = residual(g, c, "self_attn_layer_norm", x, [&](Value h) {
    const Scope attn = g.scope("self_attn");
    const Value q = attn.linear("q_proj", h, c.hidden, c.linear);
    const Value k = attn.linear("k_proj", h, c.hidden, c.linear);
    const Value v = attn.linear("v_proj", h, c.hidden, c.linear);
    h = attn.attention(q, k, v, tokens, tokens, c.attention);
    return attn.linear("out_proj", h, c.hidden, c.linear);
  });
  return residual(g, c, "final_layer_norm", x, [&](Value h) {
    h = g.activation(c.activation, g.linear("fc1", h, c.ffn_width, c.linear));
    return g.linear("fc2", h, c.hidden, c.linear);
  });
}

void fill_position_rows(const MicroBatch& batch, std::span<int32_t> rows) {
  std::ranges::transform(batch.tokens.positions, rows.begin(),
                         [](int32_t position) { return position + kFirstPositionRow; });
}

Value forward(Scope root, const Opt& c) {
  const Scope g = root.scope("model.decoder");
  const Sequences tokens = g.tokens();
  const bool projects = c.embedding_width != c.hidden;
  Value x = c.vocabulary.embed(root, tokens.ids, c.embedding_width);
  if (projects) x = g.linear("project_in", x, c.hidden);
  x = g.embed("embed_positions", g.integer_input(Axis::Tokens, fill_position_rows),
              c.positions + kFirstPositionRow, c.hidden, {.addend = x});
  for (int64_t i = 0; i < c.layers; ++i) x = block(layer_block(g, "layers", i), c, x, tokens);
  if (c.pre_norm && c.last_norm) x = g.layer_norm("final_layer_norm", x, kNormEps);
  if (projects) x = g.linear("project_out", x, c.embedding_width);
  return x;
}

}  // namespace

Family read_opt(const Config& config) {
  if (!config.get("layer_norm_elementwise_affine", true)) {
    config.reject("layer_norm_elementwise_affine", "every norm has a gain and a bias");
  }
  const int64_t hidden = config.size("hidden_size");
  const Opt c{
      .vocabulary = read_vocabulary(config, "model.decoder.embed_tokens", "lm_head", true,
                                    config.token("pad_token_id", 1)),
      .hidden = hidden,
      .embedding_width = config.size("word_embed_proj_dim", hidden),
      .ffn_width = config.size("ffn_dim"),
      .layers = config.layers("num_hidden_layers"),
      .positions = config.size("max_position_embeddings", 2048),
      .pre_norm = config.get("do_layer_norm_before", true),
      .last_norm = !config.get("_remove_final_layer_norm", false),
      .linear = {.bias = config.get("enable_bias", true)},
      .activation = config.activation("activation_function", "relu"),
      .attention = scaled_attention(config.size("num_attention_heads"),
                                    config.quotient("hidden_size", "num_attention_heads"), true)};
  return {{.max_positions = c.positions, .pad_id = 1, .peft_default_targets = {"q_proj", "v_proj"}},
          [c](Scope root) { return forward(root, c); },
          decoder_heads(c.vocabulary, "")};
}

}  // namespace shardtune::models
