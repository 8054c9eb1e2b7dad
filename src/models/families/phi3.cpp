// Phi-3 and Phi-4: Llama, with one linear for q, k and v, and one for gate and up.

#include "models/blocks.h"
#include "models/family.h"
#include "models/rope.h"

namespace shardtune::models {
namespace {

struct Phi {
  Vocabulary vocabulary;
  int64_t hidden = 0;
  int64_t ffn_width = 0;
  int64_t layers = 0;
  RmsNorm norm;
  Activation activation = Activation::Silu;
  AttentionShape attention;
  Rope rope;
};

Value self_attention(Scope g, const Phi& c, Value x) {
  const Sequences tokens = g.tokens();
  const int64_t queries = c.attention.heads * c.attention.head_dim;
  const int64_t keys = c.attention.kv_heads * c.attention.head_dim;
  const std::vector<Value> qkv =
      g.split(g.linear("qkv_proj", x, queries + 2 * keys), {queries, keys, keys});
  const auto [q, k] = g.rope(qkv[0], qkv[1], tokens.positions, c.rope);
  return g.linear("o_proj", g.attention(q, k, qkv[2], tokens, tokens, c.attention), c.hidden);
}

Value feed_forward(Scope g, const Phi& c, Value x) {
  const std::vector<Value> halves =
      g.split(g.linear("gate_up_proj", x, 2 * c.ffn_width), {c.ffn_width, c.ffn_width});
  return g.linear("down_proj", g.activation(c.activation, halves[0], halves[1]), c.hidden);
}

Value forward(Scope root, const Phi& c) {
  Value x = c.vocabulary.embed(root, root.tokens().ids, c.hidden);
  for (int64_t i = 0; i < c.layers; ++i) {
    const Scope g = layer_block(root, "model.layers", i);
    x = g.add(x, self_attention(g.scope("self_attn"), c, c.norm(g, "input_layernorm", x)));
    x = g.add(x, feed_forward(g.scope("mlp"), c, c.norm(g, "post_attention_layernorm", x)));
  }
  return c.norm(root, "model.norm", x);
}

RopeSettings read_phi_rope(const Config& config, int64_t head_dim) {
  const Config settings = rope_settings_of(config);
  const char* key = settings.has("rope_type") ? "rope_type" : "type";
  const auto kind = settings.get<std::string>(key, "default");
  if (kind == "default") return read_partial_rope(config, head_dim);
  // Even "yarn" means long rope in this family.
  if (kind != "longrope" && kind != "su" && kind != "yarn")
    settings.reject(key, "Phi's rope is default or longrope");
  return read_long_rope(config, head_dim);
}

}  // namespace

const char* const kPhi3Defaults = R"({
  "rms_norm_eps": 1e-5,
  "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32,
  "num_attention_heads": 32, "max_position_embeddings": 4096, "sliding_window": null,
  "original_max_position_embeddings": 4096, "bos_token_id": 1, "eos_token_id": 32000,
  "pad_token_id": 32000})";

Family read_phi3(const Config& config) {
  AttentionShape attention = read_grouped_attention(config);
  attention.window = read_window(config);
  const RopeSettings rotary = read_phi_rope(config, attention.head_dim);
  const Phi c{.vocabulary = read_vocabulary(config, "model.embed_tokens", "lm_head", false,
                                            config.token("pad_token_id")),
              .hidden = config.size("hidden_size"),
              .ffn_width = config.size("intermediate_size"),
              .layers = config.layers("num_hidden_layers"),
              .norm = {config.epsilon("rms_norm_eps", 1e-5)},
              .activation = config.activation("hidden_act", "silu"),
              .attention = attention,
              .rope = rotary.rope};
  return {{.max_positions = rotary.max_positions},
          [c](Scope root) { return forward(root, c); },
          decoder_heads(c.vocabulary, "score")};
}

}  // namespace shardtune::models
