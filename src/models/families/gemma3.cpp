// Gemma 3: norms on each head, and windows in five layers of six, which have a rope of their own.

#include "models/families/gemma.h"
#include "models/rope.h"

namespace shardtune::models {

const char* const kGemma3Defaults = R"({
  "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
  "max_position_embeddings": 131072, "sliding_window_pattern": 6,
  "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0})";

// attn_logit_softcapping is passed over, as transformers does for this family.
Family read_gemma3(const Config& config) {
  SelfAttention attention = read_gemma_attention(config);
  attention.head_norms = read_gemma_norm(config);
  const int64_t head_dim = attention.shape.head_dim;
  const Rope full = read_rope_of(config, {kFullLayers, "rope_theta", 1e6}, head_dim);
  const Rope sliding = read_rope_of(
      config, {kSlidingLayers, "rope_local_base_freq", 1e4, /*is_scaled=*/false}, head_dim);
  const int64_t period = config.size("sliding_window_pattern");
  std::vector<SelfAttention> layers;
  for (const int64_t window : windows_of_layers(
           config, read_window(config), [&](int64_t layer) { return (layer + 1) % period != 0; })) {
    attention.shape.window = window;
    attention.rope = window > 0 ? sliding : full;
    layers.push_back(attention);
  }
  Family family = read_gemma(config, layers, "");
  family.facts.classifier_stem = "Gemma3Text";
  return family;
}

}  // namespace shardtune::models
