#include "export/gguf/architecture.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "graph/graph.h"
#include "ops/attention.h"

namespace shardtune::gguf {
namespace {

struct ArchitectureRow {
  std::string_view type;  // of the text model
  Architecture (*make)(const Outline&);
};

constexpr auto kArchitectures = std::to_array<ArchitectureRow>({
    {"gemma2", gemma2},
    {"gemma3_text", gemma3},
    {"gemma4_text", gemma4},
    {"gemma4_unified_text", gemma4},
    {"llama", llama},
    {"ministral3", ministral3},
    {"mistral", llama},
    {"mixtral", mixtral},
    {"phi3", phi3},
    {"qwen2", qwen2},
    {"qwen3", qwen3},
    {"qwen3_5_moe_text", qwen3_5_moe},
    {"qwen3_5_text", qwen3_5},
    {"qwen3_moe", qwen3_moe},
});

const ArchitectureRow& row_for(const models::Config& config) {
  const auto type = config.get<std::string>("model_type");
  const auto* row = std::ranges::find(kArchitectures, type, &ArchitectureRow::type);
  if (row != kArchitectures.end()) return *row;
  refuse(
      "format: gguf covers the Llama, Mistral, Qwen, Gemma and Phi lines, and not {}; merge to a "
      "folder, and use llama.cpp's own converter on that",
      type);
}

}  // namespace

Outline outline_of(const Setup& setup, const BuiltModel& built) {
  row_for(setup.model.config());
  if (setup.objective->row().head != Head::Vocabulary)
    refuse("format: gguf is for models that write text, and this one is a classifier");
  Outline model{setup.model.config(), built.graph->blocks, setup.model.facts().max_positions};
  const std::map<int, Rope> ropes = ropes_of(*built.graph);
  for (const Node& node : built.graph->nodes) {
    if (const auto* attention = node.as<ops::Attention>())
      model.layers[node.block] = {attention->spec().shape, ropes.at(node.block)};
  }
  if (model.layers.empty()) refuse("format: gguf needs a model in which some layer attends");
  return model;
}

Architecture architecture_of(const Outline& model) { return row_for(model.config).make(model); }

Architecture decoder(std::string name, const Outline& model, Activation activation) {
  const models::Config& config = model.config;
  const char* key = activation == Activation::Silu ? "hidden_act" : "hidden_activation";
  if (config.has(key) && config.activation(key, "") != activation)
    config.reject(key, "llama.cpp has only this family's usual activation");
  const auto& [attention, rope] = model.first();
  Architecture result{
      .name = std::move(name),
      .settings = {{"block_count", count(model.depth)},
                   {"context_length", count(model.max_positions)},
                   {"embedding_length", count(config.size("hidden_size"))},
                   {"attention.head_count", count(attention.heads)},
                   {"attention.head_count_kv", count(attention.kv_heads)},
                   {"attention.key_length", count(attention.head_dim)},
                   {"attention.value_length", count(attention.head_dim)},
                   {"attention.layer_norm_rms_epsilon", config.epsilon("rms_norm_eps", 1e-6)},
                   {"rope.freq_base", real(rope.formula.theta)},
                   {"rope.dimension_count", count(2 * std::ssize(rope.frequencies))}},
      .names = {{"embed_tokens", "token_embd"},
                {"norm", "output_norm"},
                {"lm_head", "output"},
                {"input_layernorm", "attn_norm"},
                {"self_attn.q_proj", "attn_q"},
                {"self_attn.k_proj", "attn_k"},
                {"self_attn.v_proj", "attn_v"},
                {"self_attn.o_proj", "attn_output"},
                {"self_attn.q_norm", "attn_q_norm"},
                {"self_attn.k_norm", "attn_k_norm"},
                {"post_attention_layernorm", "ffn_norm"},
                {"mlp.gate_proj", "ffn_gate"},
                {"mlp.up_proj", "ffn_up"},
                {"mlp.down_proj", "ffn_down"},
                {"mlp.gate", "ffn_gate_inp"}}};
  if (config.has("intermediate_size"))
    result.settings["feed_forward_length"] = count(config.size("intermediate_size"));
  return result;
}

void add_experts(Architecture& to, const models::Mixture& mixture) {
  to.settings["expert_count"] = count(mixture.experts);
  to.settings["expert_used_count"] = count(mixture.choices);
  to.settings["expert_feed_forward_length"] = count(mixture.width);
}

void add_rope_scaling(Architecture& to, const Rope& rope, OtherScaling other) {
  using Scaling = RopeFormula::Scaling;
  const RopeFormula& formula = rope.formula;
  double magnitude = rope.magnitude;
  if (formula.scaling == Scaling::Other) {
    if (other == OtherScaling::Refused)
      refuse("llama.cpp cannot scale the rope of a {} model as its config.json does", to.name);
    to.constants.push_back(rope_factors("rope_freqs.weight", formula.theta, rope.frequencies));
  } else if (formula.scaling != Scaling::None) {
    const bool is_yarn = formula.scaling == Scaling::Yarn;
    to.settings["rope.scaling.type"] = std::string(is_yarn ? "yarn" : "linear");
    to.settings["rope.scaling.factor"] = real(formula.factor);
    to.settings["rope.scaling.original_context_length"] = count(formula.trained_positions);
    if (is_yarn) magnitude /= 1 + 0.1 * std::log(formula.factor);  // which llama.cpp applies itself
  }
  if (magnitude != 1) to.settings["rope.scaling.attn_factor"] = real(magnitude);
}

PendingTensor rope_factors(std::string name, double theta, const std::vector<float>& frequencies) {
  constexpr double kStill = 1e30;
  std::vector<float> factors;
  for (const float frequency : frequencies) {
    const double plain = std::pow(
        theta, -static_cast<double>(factors.size()) / static_cast<double>(frequencies.size()));
    factors.push_back(static_cast<float>(frequency == 0 ? kStill : plain / frequency));
  }
  return {std::move(name), {std::ssize(factors)}, [factors] { return factors; }};
}

std::vector<int64_t> swapped(int64_t rows, int64_t outer, int64_t inner, int64_t width) {
  std::vector<int64_t> order(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t place = row / width % (outer * inner);
    order[row] = row + (place % outer * inner + place / outer - place) * width;
  }
  return order;
}

int64_t period_of(const Outline& model, const std::function<bool(int layer)>& marked) {
  int period = 1;
  while (period <= model.depth && !marked(period - 1)) ++period;
  for (int layer = 0; layer < model.depth; ++layer) {
    if (marked(layer) != ((layer + 1) % period == 0))
      model.config.reject("layer_types", "llama.cpp needs them in a regular pattern");
  }
  return period;
}

}  // namespace shardtune::gguf
