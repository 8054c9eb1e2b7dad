#include "models/family.h"

#include <fmt/core.h>

#include <cmath>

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
  return v;
}

HeadSpec classifier(std::string name, bool bias) {
  return {std::move(name), {.bias = bias, .classifier = true}};
}

Heads decoder_heads(const Vocabulary& vocabulary, const std::string& token_head) {
  Heads heads = {{Head::Vocabulary, vocabulary.head_spec()},
                 {Head::Sequence, classifier("score", false)}};
  if (!token_head.empty()) heads[Head::Token] = classifier(token_head, true);
  return heads;
}

Scope layer_block(Scope g, std::string_view stack, int64_t index) {
  return g.block(fmt::format("{}.{}", stack, index));
}

AttentionShape scaled_attention(int64_t heads, int64_t head_dim, bool causal) {
  return {.heads = heads,
          .kv_heads = heads,
          .head_dim = head_dim,
          .scale = static_cast<float>(1 / std::sqrt(head_dim)),
          .causal = causal};
}

}  // namespace shardtune::models
