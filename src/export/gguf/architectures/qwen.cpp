// Qwen2 to Qwen3.5.

#include <cmath>
#include <numeric>

#include "export/gguf/architecture.h"
#include "models/families/qwen3_5.h"
#include "models/rope.h"

namespace shardtune::gguf {
namespace {

Architecture qwen(std::string name, const Outline& model) {
  Architecture result = decoder(std::move(name), model);
  add_rope_scaling(result, model.first().rope, OtherScaling::Refused);
  return result;
}

// transformers groups value heads by their key head, and llama.cpp takes the key heads in turn.
void interleave_value_heads(Architecture& to, const DeltaShape& shape) {
  const auto order = [&](int64_t width) {
    return swapped(shape.value_heads * width, shape.key_heads, shape.value_heads / shape.key_heads,
                   width);
  };
  std::vector<int64_t> joined(2 * shape.key_heads * shape.key_dim);
  std::iota(joined.begin(), joined.end(), 0);
  const int64_t first_value = std::ssize(joined);
  for (const int64_t row : order(shape.value_dim)) joined.push_back(first_value + row);

  to.arrangements = {
      {"attn_qkv", {joined}},
      {"ssm_conv1d", {joined}},
      {"attn_gate", {order(shape.value_dim)}},
      {"ssm_alpha", {order(1)}},
      {"ssm_beta", {order(1)}},
      {"ssm_dt", {order(1)}},
      {"ssm_a", {.rows = order(1), .then = [](float log) { return -std::exp(log); }}},
      {"ssm_out", {.columns = order(shape.value_dim)}}};
}

}  // namespace

Architecture qwen2(const Outline& model) { return qwen("qwen2", model); }
Architecture qwen3(const Outline& model) { return qwen("qwen3", model); }

Architecture qwen3_moe(const Outline& model) {
  const models::Config& config = model.config;
  if (!config.get("norm_topk_prob", false))
    config.reject("norm_topk_prob", "in llama.cpp a token's weights always add up to one");
  config.reject_if_set("mlp_only_layers", "in llama.cpp every layer has experts");
  if (config.size("decoder_sparse_step", 1) != 1)
    config.reject("decoder_sparse_step", "in llama.cpp every layer has experts");
  Architecture result = qwen("qwen3moe", model);
  add_experts(result, models::read_qwen_mixture(config));
  return result;
}

Architecture qwen3_5(const Outline& model) {
  const models::LinearAttention linear = models::read_linear_attention(model.config);
  const DeltaShape& shape = linear.shape;
  if (shape.key_dim != shape.value_dim)
    model.config.reject("linear_value_head_dim", "in llama.cpp it equals linear_key_head_dim");
  // Text has one position on all three axes of an image's rope.
  const auto axes =
      models::rope_settings_of(model.config).get("mrope_section", std::vector<int64_t>{11, 11, 10});
  std::vector<int32_t> sections(axes.begin(), axes.end());
  sections.resize(4);

  Architecture result = qwen("qwen35", model);
  result.settings.insert({
      {"rope.dimension_sections", sections},
      {"full_attention_interval",
       count(period_of(model, [&](int layer) { return model.layers.contains(layer); }))},
      {"ssm.conv_kernel", count(linear.taps)},
      {"ssm.state_size", count(shape.key_dim)},
      {"ssm.group_count", count(shape.key_heads)},
      {"ssm.time_step_rank", count(shape.value_heads)},
      {"ssm.inner_size", count(shape.value_heads * shape.value_dim)},
  });
  result.names["post_attention_layernorm"] = "post_attention_norm";
  result.names.insert({
      {"linear_attn.in_proj_qkv", "attn_qkv"},
      {"linear_attn.in_proj_z", "attn_gate"},
      {"linear_attn.in_proj_a", "ssm_alpha"},
      {"linear_attn.in_proj_b", "ssm_beta"},
      {"linear_attn.conv1d", "ssm_conv1d"},
      {"linear_attn.dt_bias", "ssm_dt.bias"},
      {"linear_attn.A_log", "ssm_a"},
      {"linear_attn.norm", "ssm_norm"},
      {"linear_attn.out_proj", "ssm_out"},
  });
  result.adds_one = [](std::string_view name) { return name != "ssm_norm"; };
  interleave_value_heads(result, shape);
  return result;
}

Architecture qwen3_5_moe(const Outline& model) {
  Architecture result = qwen3_5(model);
  result.name = "qwen35moe";
  add_experts(result, models::read_qwen_mixture(model.config));
  result.settings["expert_shared_feed_forward_length"] =
      count(model.config.size("shared_expert_intermediate_size"));
  result.names.insert({
      {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
      {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
      {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
      {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
  });
  return result;
}

}  // namespace shardtune::gguf
