// Gemma 2 to 4.

#include <algorithm>
#include <cmath>

#include "export/gguf/architecture.h"
#include "models/families/gemma4.h"

namespace shardtune::gguf {
namespace {

using Layer = Outline::Layer;

// The first of a kind, or else the first of all.
const Layer& layer_of_kind(const Outline& model, bool has_window) {
  for (const auto& [index, layer] : model.layers) {
    if ((layer.attention.window > 0) == has_window) return layer;
  }
  return model.first();
}

Architecture gemma(std::string name, const Outline& model) {
  Architecture result = decoder(std::move(name), model, Activation::GeluTanh);
  const Layer& sliding = layer_of_kind(model, true);
  result.has_windows = true;
  result.settings["attention.sliding_window"] = count(sliding.attention.window);
  result.settings["rope.freq_base_swa"] = real(sliding.rope.formula.theta);
  result.settings["rope.freq_base"] = real(layer_of_kind(model, false).rope.formula.theta);
  result.settings["final_logit_softcapping"] =
      real(model.config.get("final_logit_softcapping", 0.0));
  result.names["post_attention_layernorm"] = "post_attention_norm";
  result.names["pre_feedforward_layernorm"] = "ffn_norm";
  result.names["post_feedforward_layernorm"] = "post_ffw_norm";
  return result;
}

// llama.cpp has no setting for the scale of the scores, and knows the 27B's by its depth. What
// that leaves goes into the tensor `last_of_queries`.
Architecture older_gemma(std::string name, const Outline& model, int64_t depth_of_27b,
                         const std::string& last_of_queries) {
  Architecture result = gemma(std::move(name), model);
  const AttentionShape& attention = model.first().attention;
  const int64_t assumed = model.depth == depth_of_27b
                              ? model.config.size("hidden_size") / attention.heads
                              : attention.head_dim;
  result.arrangements[last_of_queries].scale =
      attention.scale * std::sqrt(static_cast<float>(assumed));
  result.settings["attention.sliding_window_pattern"] = count(
      period_of(model, [&](int layer) { return model.layers.at(layer).attention.window == 0; }));
  result.adds_one = [](std::string_view) { return true; };
  add_rope_scaling(result, layer_of_kind(model, false).rope, OtherScaling::Refused);
  return result;
}

void require_plain_sliding_rope(const Outline& model) {
  const Layer& sliding = layer_of_kind(model, true);
  if (sliding.attention.window > 0 && sliding.rope.formula.scaling != RopeFormula::Scaling::None)
    model.config.reject("rope_parameters", "llama.cpp scales the rope of full layers alone");
}

}  // namespace

Architecture gemma2(const Outline& model) {
  for (const char* cap : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    if (!model.config.is_set(cap)) model.config.reject(cap, "llama.cpp always has this cap");
  }
  Architecture result = older_gemma("gemma2", model, 46, "attn_q");
  result.settings["attn_logit_softcapping"] = model.first().attention.soft_cap;
  result.has_own_head = false;
  return result;
}

Architecture gemma3(const Outline& model) {
  require_plain_sliding_rope(model);
  return older_gemma("gemma3", model, 62, "attn_q_norm");
}

Architecture gemma4(const Outline& model) {
  require_plain_sliding_rope(model);
  const models::Gemma4 ours = models::read_gemma4_settings(model.config);
  std::vector<int32_t> has_window;
  std::vector<int32_t> kv_heads;
  std::vector<int32_t> widths;
  int64_t sharing = 0;
  for (const models::Gemma4Layer& layer : ours.layers) {
    has_window.push_back(layer.attention.window > 0 ? 1 : 0);
    kv_heads.push_back(static_cast<int32_t>(layer.attention.kv_heads));
    widths.push_back(static_cast<int32_t>(layer.feed_forward.width));
    sharing += layer.shares_keys ? 1 : 0;
  }

  Architecture result = gemma("gemma4", model);
  Settings& settings = result.settings;
  settings["attention.sliding_window_pattern"] = has_window;
  settings["attention.head_count_kv"] = kv_heads;
  settings["attention.shared_kv_layers"] = count(sharing);
  settings["feed_forward_length"] = widths;
  settings["embedding_length_per_layer_input"] = count(ours.layer_input_width);
  for (const bool sliding : {false, true}) {
    for (const std::string key :
         {"attention.key_length", "attention.value_length", "rope.dimension_count"})
      settings[sliding ? key + "_swa" : key] =
          count(layer_of_kind(model, sliding).attention.head_dim);
  }
  const Rope& full = layer_of_kind(model, false).rope;
  result.constants = {rope_factors("rope_freqs.weight", full.formula.theta, full.frequencies)};
  if (ours.mixture) add_experts(result, *ours.mixture);
  result.joins_experts_gate_and_up = true;
  result.takes_no_adapter = {"per_layer_model_proj"};
  result.names.insert({
      {"embed_tokens_per_layer", "per_layer_token_embd"},
      {"per_layer_model_projection", "per_layer_model_proj"},
      {"per_layer_projection_norm", "per_layer_proj_norm"},
      {"per_layer_input_gate", "inp_gate"},
      {"per_layer_projection", "proj"},
      {"post_per_layer_input_norm", "post_norm"},
      {"layer_scalar", "layer_output_scale.weight"},
      {"router.proj", "ffn_gate_inp"},
      {"router.scale", "ffn_gate_inp.scale"},
      {"router.per_expert_scale", "ffn_down_exps.scale"},
      {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
      {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
      {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
  });
  return result;
}

}  // namespace shardtune::gguf
