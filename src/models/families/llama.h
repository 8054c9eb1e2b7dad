#pragma once
// Llama's pass, for the families that differ from it in a few settings.

#include "models/blocks.h"
#include "models/family.h"

namespace shardtune::models {

// What sets a family apart, and its defaults for the keys that a config may leave out.
struct LlamaVariant {
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;
  bool has_sinks = false;
  // Optional. It gives nothing for a layer that has the dense feed-forward.
  std::function<Value(Scope layer, int64_t index, Value x)> experts;
  std::vector<int64_t> windows;    // for each layer; 0 for none
  std::vector<bool> without_rope;  // for each layer, if any is
  float embedding_scale = 1;
  float branch_scale = 1;  // of what attention and the feed-forward add
  float output_scale = 1;
  std::optional<float> score_scale;                    // if it is not 1 / sqrt(head_dim)
  std::function<float(int32_t position)> query_scale;  // optional
  std::optional<int64_t> default_kv_heads;
  std::optional<int64_t> default_head_dim;
  int64_t default_positions = 0;
  double default_theta = 10000;
  bool tied_by_default = false;
};

// Llama's own, from attention_bias and mlp_bias; and Granite's, with its factors.
LlamaVariant read_llama_variant(const Config& config);
LlamaVariant read_granite_variant(const Config& config);
Family read_variant(const Config& config, const LlamaVariant& variant);

}  // namespace shardtune::models
