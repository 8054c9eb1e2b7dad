// ESM-2, and ESM-1b with its learned positions: pre-norm encoders under BERT's names.

#include <algorithm>

#include "core/error.h"
#include "io/weights/weight_store.h"
#include "models/family.h"
#include "models/rope.h"

namespace shardtune::models {
namespace {

// The share of tokens that pretraining replaced with the mask.
constexpr float kPretrainingMaskShare = 0.15F * 0.8F;
const LinearOptions kBiased{.bias = true};

struct Esm {
  Vocabulary vocabulary;
  int64_t hidden = 0;
  int64_t ffn_width = 0;
  int64_t layers = 0;
  int64_t position_rows = 0;
  int32_t pad_id = 0;
  int32_t mask_id = -1;
  bool token_dropout = false;
  bool input_norm = false;
  float norm_eps = 0;
  AttentionShape attention;
  std::optional<Rope> rope;  // none with learned positions
};

// Masks embed as zero, and the rest of a sequence is scaled to match pretraining's average.
void fill_token_scales(const TokenStream& tokens, int32_t mask_id, std::span<float> scales) {
  for (size_t s = 0; s + 1 < tokens.offsets.size(); ++s) {
    const auto first = tokens.ids.begin() + tokens.offsets[s];
    const auto last = tokens.ids.begin() + tokens.offsets[s + 1];
    const auto masked = static_cast<float>(std::count(first, last, mask_id));
    std::transform(first, last, scales.begin() + tokens.offsets[s], [&](int32_t id) {
      if (id == mask_id) return 0.0F;
      return (1 - kPretrainingMaskShare) / (1 - masked / static_cast<float>(last - first));
    });
  }
}

Value embed(Scope g, const Esm& c, const Sequences& tokens) {
  EmbedOptions options = c.vocabulary.embed_options;
  if (c.token_dropout) {
    options.row_scales = g.row_scale_input(
        Axis::Tokens, [mask_id = c.mask_id](const MicroBatch& batch, std::span<float> scales) {
          fill_token_scales(batch.tokens, mask_id, scales);
        });
  }
  Value x = g.embed("word_embeddings", tokens.ids, c.vocabulary.size, c.hidden, options);
  if (!c.rope) {
    x = g.embed("position_embeddings", positions_from_pad(g, c.pad_id), c.position_rows, c.hidden,
                {.addend = x, .padding_id = c.pad_id});
  }
  return c.input_norm ? g.layer_norm("layer_norm", x, c.norm_eps) : x;
}

Value block(Scope g, const Esm& c, Value x, const Sequences& tokens) {
  const Scope attn = g.scope("attention");
  Value h = attn.layer_norm("LayerNorm", x, c.norm_eps);
  Value q = attn.linear("self.query", h, c.hidden, kBiased);
  Value k = attn.linear("self.key", h, c.hidden, kBiased);
  const Value v = attn.linear("self.value", h, c.hidden, kBiased);
  if (c.rope) std::tie(q, k) = attn.rope(q, k, tokens.positions, *c.rope);
  h = attn.attention(q, k, v, tokens, tokens, c.attention);
  x = g.add(x, attn.linear("output.dense", h, c.hidden, kBiased));

  h = g.layer_norm("LayerNorm", x, c.norm_eps);
  h = g.activation(Activation::Gelu, g.linear("intermediate.dense", h, c.ffn_width, kBiased));
  return g.add(x, g.linear("output.dense", h, c.hidden, kBiased));
}

Value forward(Scope root, const Esm& c) {
  const Sequences tokens = root.tokens();
  Value x = embed(root.scope("esm.embeddings"), c, tokens);
  for (int64_t i = 0; i < c.layers; ++i) {
    x = block(layer_block(root, "esm.encoder.layer", i), c, x, tokens);
  }
  return root.layer_norm("esm.encoder.emb_layer_norm_after", x, c.norm_eps);
}

// transformers uses the stored frequencies, and those may have been rounded to 16 bits.
Rope read_frequencies(const Config& config, int64_t head_dim) {
  Rope rope = read_rope(config, head_dim, 1).rope;
  if (config.store() == nullptr) return rope;
  for (const char* owner :
       {"", "encoder.layer.0.attention.self.", "encoder.layer.*.attention.self."}) {
    const StoredTensor* stored =
        config.store()->find(fmt::format("esm.{}rotary_embeddings.inv_freq", owner));
    if (stored == nullptr) continue;
    if (stored->elements() != head_dim / 2) {
      refuse("{}: {} has {} frequencies, but heads of {} need {}", stored->file.string(),
             stored->name, stored->elements(), head_dim, head_dim / 2);
    }
    rope.frequencies = config.store()->read_floats(*stored);
  }
  return rope;
}

}  // namespace

Family read_esm(const Config& config) {
  config.reject_if_set("is_folding_model", "use the ESM-2 encoder that ESMFold is built on");
  config.reject_if_set("is_decoder", "ESM runs as an encoder");
  const auto positions = config.get<std::string>("position_embedding_type", "absolute");
  if (positions != "rotary" && positions != "absolute") {
    config.reject("position_embedding_type", "it must be rotary or absolute");
  }
  const int64_t head_dim = config.quotient("hidden_size", "num_attention_heads");
  Esm c{.vocabulary = read_vocabulary(config, "esm.embeddings.word_embeddings", "lm_head.decoder",
                                      true, config.token("pad_token_id")),
        .hidden = config.size("hidden_size"),
        .ffn_width = config.size("intermediate_size"),
        .layers = config.layers("num_hidden_layers"),
        .position_rows = config.size("max_position_embeddings", 1026),
        .pad_id = config.token("pad_token_id").value_or(-1),
        .mask_id = config.token("mask_token_id").value_or(-1),
        .token_dropout = config.get("token_dropout", false),
        .input_norm = config.get("emb_layer_norm_before", false),
        .norm_eps = config.epsilon("layer_norm_eps", 1e-12),
        .attention = scaled_attention(config.size("num_attention_heads"), head_dim, false)};
  if (positions == "rotary") c.rope = read_frequencies(config, head_dim);
  return {{.max_positions = c.rope ? c.position_rows
                                   : count_positions_from_pad(config, c.pad_id, c.position_rows),
           .pooling = Pooling::FirstToken,
           .peft_default_targets = {"query", "value"}},
          [c](Scope root) { return forward(root, c); },
          {{Head::Sequence, two_layer_classifier()},
           {Head::Token, classifier("classifier", true)},
           {Head::Masked, masked_head(config, c.vocabulary, c.norm_eps)}}};
}

}  // namespace shardtune::models
