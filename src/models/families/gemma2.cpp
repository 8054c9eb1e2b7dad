// Gemma 2: caps on scores and logits, and windows in every other layer.

#include "models/families/gemma.h"
#include "models/rope.h"

namespace shardtune::models {

const char* const kGemma2Defaults = R"({
  "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
  "max_position_embeddings": 8192, "attn_logit_softcapping": 50, "final_logit_softcapping": 30,
  "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0})";

Family read_gemma2(const Config& config) {
  SelfAttention attention = read_gemma_attention(config);
  attention.shape.soft_cap = read_soft_cap(config, "attn_logit_softcapping");
  attention.rope =
      read_rope(config, attention.shape.head_dim, config.size("max_position_embeddings")).rope;
  std::vector<SelfAttention> layers;
  for (const int64_t window : windows_of_layers(config, read_window(config),
                                                [](int64_t layer) { return layer % 2 == 0; })) {
    attention.shape.window = window;
    layers.push_back(attention);
  }
  return read_gemma(config, layers, "score");
}

}  // namespace shardtune::models
