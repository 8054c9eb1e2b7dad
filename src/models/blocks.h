#pragma once
// The layers that Llama and its descendants share, and how their configs describe them.

#include <functional>
#include <optional>
#include <vector>

#include "models/config.h"
#include "ops/scope.h"

namespace shardtune::models {

struct RmsNorm {
  float epsilon = 0;
  bool adds_one = false;
  float scale = 1;

  Value operator()(Scope g, std::string_view name, Value x, int64_t head_dim = 0) const {
    return g.rms_norm(name, x, epsilon, {head_dim, adds_one, scale});
  }
};

// Grouped-query attention, from q_proj, k_proj and v_proj to o_proj.
struct SelfAttention {
  AttentionShape shape;
  bool qkv_bias = false;
  bool output_bias = false;
  std::optional<RmsNorm> head_norms;
  std::optional<Rope> rope;

  // `query_scales` are optional, with one for each token.
  Value operator()(Scope g, Value x, Value query_scales = {}) const;
};

// down_proj(activation(gate_proj(x)) * up_proj(x))
struct GatedFeedForward {
  int64_t width = 0;
  Activation activation = Activation::Silu;
  bool bias = false;

  Value operator()(Scope g, Value x) const;
};

// 0 if the key is null.
float read_soft_cap(const Config& config, std::string_view key);

// Causal, with the heads that the config gives. The defaults are for keys that it leaves out.
AttentionShape read_grouped_attention(const Config& config,
                                      std::optional<int64_t> default_kv_heads = {},
                                      std::optional<int64_t> default_head_dim = {});

// Whether each layer is of `kind` and not full_attention, by layer_types if there are any.
std::vector<bool> layers_of_kind(const Config& config, const std::string& kind,
                                 const std::function<bool(int64_t layer)>& by_default);
// sliding_window, or 0 if that is null.
int64_t read_window(const Config& config);
// A window for each layer: `window` where `slides` is true, unless layer_types says where, and
// else 0.
std::vector<int64_t> windows_of_layers(const Config& config, int64_t window,
                                       const std::function<bool(int64_t layer)>& slides);
inline bool every_layer(int64_t /*layer*/) { return true; }

}  // namespace shardtune::models
