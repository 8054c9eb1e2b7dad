// Granite: Llama with four constant factors.

#include "models/families/llama.h"

namespace shardtune::models {

LlamaVariant read_granite_variant(const Config& config) {
  const auto factor = [&](std::string_view key) {
    return static_cast<float>(config.positive(key, 1));
  };
  LlamaVariant variant = read_llama_variant(config);
  variant.embedding_scale = factor("embedding_multiplier");
  variant.branch_scale = factor("residual_multiplier");
  variant.score_scale = factor("attention_multiplier");
  // The head is linear and has no bias, so its input can be divided in place of the logits.
  variant.output_scale = 1 / factor("logits_scaling");
  return variant;
}

Family read_granite(const Config& config) {
  return with_own_classifier(read_variant(config, read_granite_variant(config)));
}

}  // namespace shardtune::models
