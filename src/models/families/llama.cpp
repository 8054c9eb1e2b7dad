// Llama, and the families that differ from it in a few settings: Mistral, Qwen2 and Qwen3.

#include "models/families/llama.h"

#include <algorithm>

#include "models/rope.h"

namespace shardtune::models {
namespace {

struct Llama {
  LlamaVariant variant;
  std::string body;
  Vocabulary vocabulary;
  int64_t hidden = 0;
  RmsNorm norm;
  std::vector<SelfAttention> attention;  // of each layer
  GatedFeedForward feed_forward;
};

Value scales_by_position(Scope g, const std::function<float(int32_t)>& scale) {
  if (!scale) return {};
  return g.row_scale_input(Axis::Tokens, [scale](const MicroBatch& batch, std::span<float> out) {
    std::ranges::transform(batch.tokens.positions, out.begin(), scale);
  });
}

Value forward(Scope root, const Llama& c) {
  const LlamaVariant& variant = c.variant;
  const Value query_scales = scales_by_position(root, variant.query_scale);
  Value x =
      root.scale(c.vocabulary.embed(root, root.tokens().ids, c.hidden), variant.embedding_scale);
  for (int64_t i = 0; i < std::ssize(c.attention); ++i) {
    const Scope g = layer_block(root, c.body + ".layers", i);
    Value h = c.attention[i](g.scope("self_attn"), c.norm(g, "input_layernorm", x), query_scales);
    x = g.add(x, g.scale(h, variant.branch_scale));
    const Value normed = c.norm(g, "post_attention_layernorm", x);
    h = variant.experts ? variant.experts(g, i, normed) : Value{};
    if (!h) h = c.feed_forward(g.scope("mlp"), normed);
    x = g.add(x, g.scale(h, variant.branch_scale));
  }
  return root.scale(c.norm(root, c.body + ".norm", x), variant.output_scale);
}

std::vector<SelfAttention> attention_of_layers(const LlamaVariant& variant,
                                               const AttentionShape& shape, const RmsNorm& norm,
                                               const Rope& rope) {
  std::vector<SelfAttention> layers(variant.windows.size(),
                                    {shape, variant.qkv_bias, variant.output_bias});
  for (size_t i = 0; i < layers.size(); ++i) {
    layers[i].shape.window = variant.windows[i];
    layers[i].shape.scale = variant.score_scale.value_or(shape.scale);
    layers[i].shape.has_sinks = variant.has_sinks;
    if (variant.head_norms) layers[i].head_norms = norm;
    if (variant.without_rope.empty() || !variant.without_rope[i]) layers[i].rope = rope;
  }
  return layers;
}

std::vector<int64_t> read_qwen_windows(const Config& config) {
  const auto first = config.get<int64_t>("max_window_layers", 28);
  return windows_of_layers(config,
                           config.get("use_sliding_window", false) ? read_window(config) : 0,
                           [first](int64_t layer) { return layer >= first; });
}

}  // namespace

Family read_variant(const Config& config, const LlamaVariant& variant) {
  const AttentionShape attention =
      read_grouped_attention(config, variant.default_kv_heads, variant.default_head_dim);
  const RmsNorm norm{config.epsilon("rms_norm_eps", 1e-6)};
  const RopeSettings rotary = read_rope(
      config, attention.head_dim, config.size("max_position_embeddings", variant.default_positions),
      variant.default_theta);
  const Llama c{
      .variant = variant,
      .body = config.body(),
      .vocabulary = read_vocabulary(config, config.body() + ".embed_tokens", "lm_head",
                                    variant.tied_by_default, config.token("pad_token_id")),
      .hidden = config.size("hidden_size"),
      .norm = norm,
      .attention = attention_of_layers(variant, attention, norm, rotary.rope),
      .feed_forward = {config.size("intermediate_size"), config.activation("hidden_act", "silu"),
                       variant.mlp_bias}};
  return {{.max_positions = rotary.max_positions,
           .peft_default_targets = {"q_proj", "v_proj"},
           .has_experts = variant.experts != nullptr},
          [c](Scope root) { return forward(root, c); },
          decoder_heads(c.vocabulary, "score")};
}

LlamaVariant read_llama_variant(const Config& config) {
  const bool bias = config.get("attention_bias", false);
  return {.qkv_bias = bias,
          .output_bias = bias,
          .mlp_bias = config.get("mlp_bias", false),
          .windows = windows_of_layers(config, 0, every_layer),
          .default_positions = 2048};
}

Family read_llama(const Config& config) { return read_variant(config, read_llama_variant(config)); }

Family read_mistral(const Config& config) {
  return read_variant(config,
                      {.windows = windows_of_layers(config, read_window(config), every_layer),
                       .default_kv_heads = 8,
                       .default_positions = 131072});
}

Family read_qwen2(const Config& config) {
  return read_variant(config, {.qkv_bias = true,
                               .windows = read_qwen_windows(config),
                               .default_kv_heads = 32,
                               .default_positions = 32768});
}

Family read_qwen3(const Config& config) {
  const bool bias = config.get("attention_bias", false);
  return read_variant(config, {.qkv_bias = bias,
                               .output_bias = bias,
                               .head_norms = true,
                               .windows = read_qwen_windows(config),
                               .default_kv_heads = 32,
                               .default_head_dim = 128,
                               .default_positions = 32768});
}

}  // namespace shardtune::models
