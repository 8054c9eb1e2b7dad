// BERT, RoBERTa and XLM-RoBERTa: post-norm encoders with learned positions.

#include "models/family.h"

namespace shardtune::models {
namespace {

const LinearOptions kBiased{.bias = true};

struct Bert {
  std::string name;              // of the encoder within the model
  bool counts_from_pad = false;  // its positions, as RoBERTa does
  Vocabulary vocabulary;
  int64_t hidden = 0;
  int64_t ffn_width = 0;
  int64_t layers = 0;
  int64_t position_rows = 0;
  int64_t token_types = 0;
  int32_t pad_id = 0;
  float norm_eps = 0;
  Activation activation = Activation::Gelu;
  AttentionShape attention;
};

Value embed(Scope root, const Bert& c, const Sequences& tokens) {
  const Scope g = root.scope(c.name + ".embeddings");
  Value x = c.vocabulary.embed(root, tokens.ids, c.hidden);
  // A row is one text, so every token is of the first type.
  const Value types = g.integer_input(Axis::Tokens, [](const MicroBatch&, std::span<int32_t>) {});
  x = g.embed("token_type_embeddings", types, c.token_types, c.hidden, {.addend = x});
  x = g.embed(
      "position_embeddings", c.counts_from_pad ? positions_from_pad(g, c.pad_id) : tokens.positions,
      c.position_rows, c.hidden, {.addend = x, .padding_id = c.counts_from_pad ? c.pad_id : -1});
  return g.layer_norm("LayerNorm", x, c.norm_eps);
}

Value add_and_norm(Scope g, const Bert& c, Value x, Value h) {
  return g.layer_norm("LayerNorm", g.add(x, g.linear("dense", h, c.hidden, kBiased)), c.norm_eps);
}

Value forward(Scope root, const Bert& c) {
  const Sequences tokens = root.tokens();
  Value x = embed(root, c, tokens);
  for (int64_t i = 0; i < c.layers; ++i) {
    const Scope g = layer_block(root, c.name + ".encoder.layer", i);
    const Value q = g.linear("attention.self.query", x, c.hidden, kBiased);
    const Value k = g.linear("attention.self.key", x, c.hidden, kBiased);
    const Value v = g.linear("attention.self.value", x, c.hidden, kBiased);
    x = add_and_norm(g.scope("attention.output"), c, x,
                     g.attention(q, k, v, tokens, tokens, c.attention));
    const Value h = g.linear("intermediate.dense", x, c.ffn_width, kBiased);
    x = add_and_norm(g.scope("output"), c, x, g.activation(c.activation, h));
  }
  return x;
}

Bert read_encoder(const Config& config, const std::string& name, const std::string& head,
                  bool counts_from_pad) {
  config.reject_if_set("is_decoder", "it runs as an encoder");
  if (config.get<std::string>("position_embedding_type", "absolute") != "absolute")
    config.reject("position_embedding_type", "it must be absolute");
  const std::optional<int32_t> pad_id = config.token("pad_token_id", counts_from_pad ? 1 : 0);
  return {
      .name = name,
      .counts_from_pad = counts_from_pad,
      .vocabulary =
          read_vocabulary(config, name + ".embeddings.word_embeddings", head, true, pad_id),
      .hidden = config.size("hidden_size"),
      .ffn_width = config.size("intermediate_size"),
      .layers = config.layers("num_hidden_layers"),
      .position_rows = config.size("max_position_embeddings", 512),
      .token_types = config.size("type_vocab_size", 2),
      .pad_id = pad_id.value_or(-1),
      .norm_eps = config.epsilon("layer_norm_eps", 1e-12),
      .activation = config.activation("hidden_act", "gelu"),
      .attention = scaled_attention(config.size("num_attention_heads"),
                                    config.quotient("hidden_size", "num_attention_heads"), false)};
}

Family family_of(const Config& config, const Bert& c, const HeadSpec& pooled,
                 const HeadSpec& masked) {
  return {{.max_positions = c.counts_from_pad
                                ? count_positions_from_pad(config, c.pad_id, c.position_rows)
                                : c.position_rows,
           .pooling = Pooling::FirstToken,
           .peft_default_targets = {"query", "value"}},
          [c](Scope root) { return forward(root, c); },
          {{Head::Sequence, pooled},
           {Head::Token, classifier("classifier", true)},
           {Head::Masked, masked}}};
}

}  // namespace

Family read_bert(const Config& config) {
  HeadSpec pooled = classifier("classifier", true);
  pooled.before = [](Scope root, Value x) {
    return root.activation(Activation::Tanh,
                           root.linear("bert.pooler.dense", x, root.width(x), kBiased));
  };
  const Bert c = read_encoder(config, "bert", "cls.predictions.decoder", false);
  HeadSpec masked = head_with_bias(config, c.vocabulary, "cls.predictions.bias");
  masked.before = [c](Scope root, Value x) {
    const Scope g = root.scope("cls.predictions.transform");
    x = g.activation(c.activation, g.linear("dense", x, c.hidden, kBiased));
    return g.layer_norm("LayerNorm", x, c.norm_eps);
  };
  return family_of(config, c, pooled, masked);
}

Family read_roberta(const Config& config) {
  const Bert c = read_encoder(config, "roberta", "lm_head.decoder", true);
  return family_of(config, c, two_layer_classifier(),
                   masked_head(config, c.vocabulary, c.norm_eps));
}

}  // namespace shardtune::models
