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

std::vector<int64_t> windows_of_layers(const Config& config, int64_t window,
                                       const std::function<bool(int64_t layer)>& slides) {
  const auto types = config.find<std::vector<std::string>>("layer_types");
  std::vector<int64_t> windows(config.layers("num_hidden_layers"));
  if (types && types->size() != windows.size()) {
    config.reject("layer_types", "it must have one entry for each of num_hidden_layers");
  }
  for (int64_t i = 0; i < std::ssize(windows); ++i) {
    const bool has_window = types ? (*types)[i] == "sliding_attention" : slides(i);
    if (types && (has_window ? window == 0 : (*types)[i] != "full_attention")) {
      config.reject("layer_types", "a layer is full_attention, or sliding_attention with a window");
    }
    windows[i] = has_window ? window : 0;
  }
  return windows;
}

}  // namespace shardtune::models
