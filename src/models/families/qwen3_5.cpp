// Qwen3.5: the gated delta rule in three layers of four, and gated attention in the fourth. With
// experts, a shared one runs beside them.

#include <cmath>

#include "core/error.h"
#include "models/blocks.h"
#include "models/families/qwen3_5.h"
#include "models/family.h"
#include "models/mixture.h"
#include "models/rope.h"

namespace shardtune::models {
namespace {

using FeedForward = std::function<Value(Scope layer, Value x)>;

struct Qwen35 {
  std::string body;
  Vocabulary vocabulary;
  int64_t hidden = 0;
  RmsNorm norm;
  std::vector<bool> attends;  // for each layer
  AttentionShape attention;
  bool attention_bias = false;
  Rope rope;
  DeltaShape delta;
  int64_t taps = 0;
  FeedForward feed_forward;
};

Value gated_attention(Scope g, const Qwen35& c, Value x) {
  const Sequences tokens = g.tokens();
  const AttentionShape& shape = c.attention;
  const LinearOptions options{.bias = c.attention_bias};
  const Value both = g.linear("q_proj", x, 2 * shape.heads * shape.head_dim, options);
  Value k = g.linear("k_proj", x, shape.kv_heads * shape.head_dim, options);
  const Value v = g.linear("v_proj", x, shape.kv_heads * shape.head_dim, options);
  auto [q, gate] = g.split_heads(both, shape.heads);
  q = c.norm(g, "q_norm", q, shape.head_dim);
  k = c.norm(g, "k_norm", k, shape.head_dim);
  std::tie(q, k) = g.rope(q, k, tokens.positions, c.rope);
  const Value h = g.attention(q, k, v, tokens, tokens, shape);
  return g.linear("o_proj", g.activation(Activation::Sigmoid, gate, h), c.hidden, options);
}

Value linear_attention(Scope g, const Qwen35& c, Value x) {
  const DeltaShape& shape = c.delta;
  const int64_t keys = shape.key_heads * shape.key_dim;
  const int64_t values = shape.value_heads * shape.value_dim;
  const Value mixed = g.linear("in_proj_qkv", x, 2 * keys + values);
  const Value z = g.linear("in_proj_z", x, values);
  const Value b = g.linear("in_proj_b", x, shape.value_heads);
  const Value a = g.linear("in_proj_a", x, shape.value_heads);
  const std::vector<Value> qkv =
      g.split(g.activation(Activation::Silu, g.short_convolution("conv1d", mixed, c.taps)),
              {keys, keys, values});
  // Keys get a length of 1, and queries of 1 / sqrt(key_dim).
  const auto size = static_cast<float>(shape.key_dim);
  const Value q = g.normalize(qkv[0], 1e-6F / size, shape.key_dim, 1 / size);
  const Value k = g.normalize(qkv[1], 1e-6F / size, shape.key_dim, 1 / std::sqrt(size));
  const Value h = g.rms_norm("norm", g.delta_rule(q, k, qkv[2], a, b, shape), c.norm.epsilon,
                             {shape.value_dim});
  return g.linear("out_proj", g.activation(Activation::Silu, z, h), c.hidden);
}

Value shared_expert(Scope g, Value x, int64_t width) {
  const Value gate = g.linear("shared_expert.gate_proj", x, width);
  const Value up = g.linear("shared_expert.up_proj", x, width);
  const Value weight = g.linear("shared_expert_gate", x, 1);
  return g.linear("shared_expert.down_proj",
                  g.gate_experts(Activation::Silu, {}, gate, up, weight, nullptr), g.width(x));
}

Value forward(Scope root, const Qwen35& c) {
  Value x = c.vocabulary.embed(root, root.tokens().ids, c.hidden);
  for (int64_t i = 0; i < std::ssize(c.attends); ++i) {
    const Scope g = layer_block(root, c.body + ".layers", i);
    const Value h = c.norm(g, "input_layernorm", x);
    x = g.add(x, c.attends[i] ? gated_attention(g.scope("self_attn"), c, h)
                              : linear_attention(g.scope("linear_attn"), c, h));
    x = g.add(x, c.feed_forward(g, c.norm(g, "post_attention_layernorm", x)));
  }
  return c.norm(root, c.body + ".norm", x);
}

std::vector<bool> read_layers_that_attend(const Config& config) {
  const int64_t period = config.size("full_attention_interval", 4);
  std::vector<bool> attends = layers_of_kind(
      config, "linear_attention", [&](int64_t layer) { return (layer + 1) % period != 0; });
  attends.flip();
  return attends;
}

Family read_with(const Config& config, FeedForward feed_forward) {
  if (config.activation("hidden_act", "silu") != Activation::Silu)
    config.reject("hidden_act", "Qwen3.5 has silu");
  const AttentionShape attention = read_grouped_attention(config);
  const RopeSettings rotary = read_partial_rope(config, attention.head_dim);
  const LinearAttention linear = read_linear_attention(config);
  const Qwen35 c{.body = config.body(),
                 .vocabulary = read_vocabulary(config, config.body() + ".embed_tokens", "lm_head",
                                               false, config.token("pad_token_id")),
                 .hidden = config.size("hidden_size"),
                 .norm = {.epsilon = config.epsilon("rms_norm_eps", 1e-6), .adds_one = true},
                 .attends = read_layers_that_attend(config),
                 .attention = attention,
                 .attention_bias = config.get("attention_bias", false),
                 .rope = rotary.rope,
                 .delta = linear.shape,
                 .taps = linear.taps,
                 .feed_forward = std::move(feed_forward)};
  return {{.max_positions = rotary.max_positions, .classifier_stem = "Qwen3_5Text"},
          [c](Scope root) { return forward(root, c); },
          decoder_heads(c.vocabulary, "")};
}

}  // namespace

const char* const kQwen35Defaults = R"({
  "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32,
  "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256,
  "partial_rotary_factor": 0.25, "max_position_embeddings": 32768})";

const char* const kQwen35MoeDefaults = R"({
  "vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40, "num_attention_heads": 16,
  "num_key_value_heads": 2, "head_dim": 256, "partial_rotary_factor": 0.25,
  "max_position_embeddings": 32768, "num_experts": 256, "num_experts_per_tok": 8,
  "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512})";

LinearAttention read_linear_attention(const Config& config) {
  const DeltaShape shape{
      config.size("linear_num_key_heads", 16), config.size("linear_num_value_heads", 32),
      config.size("linear_key_head_dim", 128), config.size("linear_value_head_dim", 128)};
  if (shape.value_heads % shape.key_heads != 0)
    config.reject("linear_num_value_heads", "it is a multiple of linear_num_key_heads");
  return {shape, config.size("linear_conv_kernel_dim", 4)};
}

Family read_qwen3_5(const Config& config) {
  const GatedFeedForward dense{config.size("intermediate_size")};
  return read_with(config, [dense](Scope layer, Value x) { return dense(layer.scope("mlp"), x); });
}

Family read_qwen3_5_moe(const Config& config) {
  const Mixture mixture = read_qwen_mixture(config);
  const int64_t width = config.size("shared_expert_intermediate_size");
  Family family = with_own_classifier(read_with(config, [=](Scope layer, Value x) {
    const Value shared = shared_expert(layer.scope("mlp"), x, width);
    return layer.add(shared, mixture(layer, x));
  }));
  family.facts.has_experts = true;
  return family;
}

}  // namespace shardtune::models
