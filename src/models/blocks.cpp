#include "models/blocks.h"

#include "core/error.h"
#include "models/family.h"

namespace shardtune::models {

Value SelfAttention::operator()(Scope g, Value x, Value query_scales) const {
  const Sequences tokens = g.tokens();
  const LinearOptions qkv{.bias = qkv_bias};
  Value q = g.linear("q_proj", x, shape.heads * shape.head_dim, qkv);
  Value k = g.linear("k_proj", x, shape.kv_heads * shape.head_dim, qkv);
  const Value v = g.linear("v_proj", x, shape.kv_heads * shape.head_dim, qkv);
  if (head_norms) {
    q = (*head_norms)(g, "q_norm", q, shape.head_dim);
    k = (*head_norms)(g, "k_norm", k, shape.head_dim);
  }
  if (rope) std::tie(q, k) = g.rope(q, k, tokens.positions, *rope);
  if (query_scales) q = g.scale_rows(q, query_scales);
  const Value h = g.attention(q, k, v, tokens, tokens, shape);
  return g.linear("o_proj", h, g.width(x), {.bias = output_bias});
}

Value GatedFeedForward::operator()(Scope g, Value x) const {
  const LinearOptions options{.bias = bias};
  const Value gate = g.linear("gate_proj", x, width, options);
  const Value up = g.linear("up_proj", x, width, options);
  return g.linear("down_proj", g.activation(activation, gate, up), g.width(x), options);
}

float read_soft_cap(const Config& config, std::string_view key) {
  return config.has(key) ? static_cast<float>(config.positive(key)) : 0;
}

AttentionShape read_grouped_attention(const Config& config, std::optional<int64_t> default_kv_heads,
                                      std::optional<int64_t> default_head_dim) {
  const int64_t heads = config.size("num_attention_heads");
  const int64_t head_dim = config.has("head_dim") || default_head_dim
                               ? config.size("head_dim", default_head_dim)
                               : config.quotient("hidden_size", "num_attention_heads");
  AttentionShape shape = scaled_attention(heads, head_dim, true);
  constexpr std::string_view kKey = "num_key_value_heads";
  shape.kv_heads =
      config.size(kKey, config.contains(kKey) ? heads : default_kv_heads.value_or(heads));
  if (heads % shape.kv_heads != 0) {
    refuse("{}: num_attention_heads ({}) must be a multiple of {} ({})", config.source(), heads,
           kKey, shape.kv_heads);
  }
  return shape;
}

int64_t read_window(const Config& config) {
  constexpr std::string_view kKey = "sliding_window";
  return config.contains(kKey) && !config.has(kKey) ? 0 : config.size(kKey, 4096);
}

std::vector<bool> layers_of_kind(const Config& config, const std::string& kind,
                                 const std::function<bool(int64_t layer)>& by_default) {
  const auto types = config.find<std::vector<std::string>>("layer_types");
  std::vector<bool> are_of_kind(config.layers("num_hidden_layers"));
  if (types && types->size() != are_of_kind.size()) {
    config.reject("layer_types", "it must have one entry for each of num_hidden_layers");
  }
  for (int64_t i = 0; i < std::ssize(are_of_kind); ++i) {
    are_of_kind[i] = types ? (*types)[i] == kind : by_default(i);
    if (types && !are_of_kind[i] && (*types)[i] != "full_attention")
      config.reject("layer_types", "a layer is full_attention, or " + kind);
  }
  return are_of_kind;
}

std::vector<int64_t> windows_of_layers(const Config& config, int64_t window,
                                       const std::function<bool(int64_t layer)>& slides) {
  std::vector<int64_t> windows;
  for (const bool has_window : layers_of_kind(config, "sliding_attention", slides)) {
    if (has_window && window == 0 && config.has("layer_types"))
      config.reject("layer_types", "a layer is full_attention, or sliding_attention with a window");
    windows.push_back(has_window ? window : 0);
  }
  return windows;
}

}  // namespace shardtune::models
