#pragma once
// PEFT's adapter_config.json, and its rules for which modules get an adapter.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace shardtune {

// PEFT takes a list of names, each the whole path or a suffix after a dot; or a single string,
// which is a regular expression for the whole path.
struct ModuleSelector {
  std::vector<std::string> names;
  std::string pattern;

  bool empty() const { return names.empty() && pattern.empty(); }
  bool matches(std::string_view module) const;
  bool operator==(const ModuleSelector&) const = default;
};

// As a key of trainable_token_indices, until the model has replaced it with names.
inline constexpr const char* kEveryTokenTable = "*";

// Modules are named by their path in transformers: "model.layers.0.self_attn.q_proj".
struct LoraConfig {
  std::string base_model_name_or_path;
  std::string revision;
  std::string task_type;  // such as "CAUSAL_LM"; empty for none
  int64_t rank = 8;
  double alpha = 8;
  double dropout = 0;
  bool use_rslora = false;
  bool fan_in_fan_out = false;  // true where the base stores [in, out], as GPT-2 does
  // Empty asks for PEFT's default. That and "all-linear" depend on the model, which replaces them
  // with names before the adapter is saved.
  ModuleSelector target_modules;
  ModuleSelector exclude_modules;
  std::vector<int64_t> layers_to_transform;  // empty for all
  std::vector<std::string> layers_pattern;
  std::vector<std::pair<std::string, int64_t>> rank_pattern;  // the first match wins
  std::vector<std::pair<std::string, double>> alpha_pattern;
  std::vector<std::string> modules_to_save;
  // Tensors that are no module of their own, such as fused experts. Each is a name or its end.
  std::vector<std::string> target_parameters;
  bool use_dora = false;
  // The tokens whose rows are trained, by the end of their module's name. An empty name stands for
  // the input embedding.
  std::map<std::string, std::vector<int32_t>> trainable_token_indices;

  bool wants_all_linear() const;
  // Whether `module` gets LoRA. With "all-linear" any module does that is not excluded, so ask
  // only about linears that are no head.
  bool targets(std::string_view module) const;
  bool targets_parameter(std::string_view tensor) const;
  // Whether `module`, or one that contains it, is trained whole.
  bool saves_whole(std::string_view module) const;
  // Of any module.
  std::set<int32_t> trained_tokens() const;
  int64_t rank_of(std::string_view module) const;
  // alpha / rank, or alpha / sqrt(rank) with use_rslora.
  double scale_of(std::string_view module) const;

  bool operator==(const LoraConfig&) const = default;
};

// Refuses other methods than LoRA, and settings that change its maths in ways that we lack.
LoraConfig parse_lora_config(std::string_view json_text, const std::string& source);
std::string to_json_text(const LoraConfig& config);

}  // namespace shardtune
