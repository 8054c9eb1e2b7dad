#include "models/family.h"

#include <fmt/core.h>

#include <cmath>

#include "io/weights/weight_store.h"

namespace shardtune::models {

Value Vocabulary::embed(Scope root, Value ids, int64_t width) const {
  return root.embed(embedding, ids, size, width, embed_options);
}

Vocabulary read_vocabulary(const Config& config, std::string embedding, std::string head,
                           bool tied_by_default, std::optional<int32_t> padding_id) {
  Vocabulary v{std::move(embedding), std::move(head), config.size("vocab_size")};
  v.embed_options.padding_id = padding_id.value_or(-1);
  if (config.get("tie_word_embeddings", tied_by_default)) {
    v.embed_options.tied_to = config.tied_to(v.embedding, {v.embedding, v.head});
    v.head_options.tied_to = config.tied_to(v.head, {v.embedding, v.head});
  }
  const bool is_tied = !v.embed_options.tied_to.empty() || !v.head_options.tied_to.empty();
  v.embed_options.token_table = v.embedding;
  v.head_options.token_table = is_tied ? v.embedding : v.head;
  return v;
}

HeadSpec classifier(std::string name, bool bias) {
  return {std::move(name), {.bias = bias, .classifier = true}};
}

HeadSpec two_layer_classifier() {
  HeadSpec head = classifier("classifier.out_proj", true);
  head.before = [](Scope root, Value x) {
    x = root.linear("classifier.dense", x, root.width(x), {.bias = true, .is_head = true});
    return root.activation(Activation::Tanh, x);
  };
  return head;
}

HeadSpec head_with_bias(const Config& config, const Vocabulary& vocabulary,
                        const std::string& shared_bias) {
  HeadSpec head = vocabulary.head_spec();
  head.options.bias = true;
  if (config.store() == nullptr || config.store()->find(head.name + ".bias") == nullptr)
    head.options.bias_name = shared_bias;
  return head;
}

HeadSpec masked_head(const Config& config, const Vocabulary& vocabulary, float norm_epsilon) {
  HeadSpec head = head_with_bias(config, vocabulary, "lm_head.bias");
  head.before = [norm_epsilon](Scope root, Value x) {
    x = root.linear("lm_head.dense", x, root.width(x), {.bias = true});
    return root.layer_norm("lm_head.layer_norm", root.activation(Activation::Gelu, x),
                           norm_epsilon);
  };
  return head;
}

Heads decoder_heads(const Vocabulary& vocabulary, const std::string& token_head) {
  Heads heads = {{Head::Vocabulary, vocabulary.head_spec()},
                 {Head::Sequence, classifier("score", false)}};
  if (!token_head.empty()) heads[Head::Token] = classifier(token_head, true);
  return heads;
}

Family with_own_classifier(Family family) {
  family.heads.erase(Head::Token);
  family.facts.classifier_stem.clear();
  family.facts.has_own_classifier = true;
  return family;
}

Scope layer_block(Scope g, std::string_view stack, int64_t index) {
  return g.block(fmt::format("{}.{}", stack, index));
}

Value positions_from_pad(Scope g, int32_t pad_id) {
  return g.integer_input(Axis::Tokens, [pad_id](const MicroBatch& batch, std::span<int32_t> rows) {
    const TokenStream& tokens = batch.tokens;
    int32_t row = pad_id;
    for (size_t i = 0; i < tokens.ids.size(); ++i) {
      if (tokens.positions[i] == 0) row = pad_id;
      rows[i] = tokens.ids[i] == pad_id ? pad_id : ++row;
    }
  });
}

int64_t count_positions_from_pad(const Config& config, int32_t pad_id, int64_t rows) {
  if (pad_id < 0 || pad_id + 1 >= rows)
    config.reject("pad_token_id", "learned positions count from it, up to max_position_embeddings");
  return rows - pad_id - 1;
}

AttentionShape scaled_attention(int64_t heads, int64_t head_dim, bool causal) {
  return {.heads = heads,
          .kv_heads = heads,
          .head_dim = head_dim,
          .scale = static_cast<float>(1 / std::sqrt(head_dim)),
          .causal = causal};
}

}  // namespace shardtune::models
