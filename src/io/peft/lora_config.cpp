#include "io/peft/lora_config.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "core/error.h"
#include "core/json.h"
#include "core/log.h"
#include "core/regex.h"
#include "core/text.h"

namespace shardtune {
namespace {

// Kernels hold these ids as floats.
constexpr int64_t kLargestTokenId = 1 << 24;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool ends_in_module(std::string_view path, std::string_view name) {
  return path.ends_with(name) &&
         (path.size() == name.size() || path[path.size() - name.size() - 1] == '.');
}

bool is_in_chosen_layer(const LoraConfig& config, std::string_view module) {
  // The number is the last group: a user's pattern may have groups of its own.
  const auto index_by = [&](const std::string& expression) {
    const Regex regex(expression);
    return regex.match_start(module, regex.group_count());
  };
  std::optional<std::string> index;
  if (config.layers_pattern.empty()) index = index_by(R"(.*?\.[^.]*\.(\d+)\.)");
  for (const std::string& pattern : config.layers_pattern) {
    if (!index) index = index_by(fmt::format(R"((?:^|.*?\.){}\.(\d+)\.)", pattern));
  }
  return std::ranges::any_of(config.layers_to_transform,
                             [&](int64_t layer) { return index == std::to_string(layer); });
}

template <typename T>
T value_for(std::string_view module, const std::vector<std::pair<std::string, T>>& patterns,
            T fallback) {
  for (const auto& [pattern, value] : patterns) {
    if (Regex(fmt::format(R"((.*\.)?({}))", pattern)).matches_whole(module)) return value;
  }
  return fallback;
}

// PEFT gains variants often, each behind a "use_" flag or a "_config" object, so those that we do
// not know are refused with the rest.
void refuse_variants(const JsonObject& json) {
  const auto refuse_key = [&](std::string_view key) {
    refuse("{}: \"{}\": {:.80} is not supported; use a LoRA, rsLoRA or DoRA adapter", json.source(),
           key, json.text_of(key));
  };
  if (json.get<std::string>("peft_type", "LORA") != "LORA") refuse_key("peft_type");
  if (json.get<std::string>("bias", "none") != "none") refuse_key("bias");
  // The other kinds of start change the base weights whenever PEFT loads the adapter.
  if (json.holds<std::string>("init_lora_weights") &&
      !is_one_of(json.get<std::string>("init_lora_weights"), {"gaussian", "eva", "orthogonal"})) {
    refuse_key("init_lora_weights");
  }
  for (const std::string& key : json.keys()) {
    if (!json.is_set(key) || is_one_of(key, {"alpha_pattern",
                                             "auto_mapping",
                                             "base_model_name_or_path",
                                             "bias",
                                             "corda_config",
                                             "eva_config",
                                             "exclude_modules",
                                             "fan_in_fan_out",
                                             "inference_mode",
                                             "init_lora_weights",
                                             "layers_pattern",
                                             "layers_to_transform",
                                             "loftq_config",
                                             "lora_alpha",
                                             "lora_dropout",
                                             "megatron_core",
                                             "modules_to_save",
                                             "peft_type",
                                             "peft_version",
                                             "qalora_group_size",
                                             "r",
                                             "rank_pattern",
                                             "revision",
                                             "runtime_config",
                                             "target_modules",
                                             "target_parameters",
                                             "task_type",
                                             "trainable_token_indices",
                                             "use_dora",
                                             "use_rslora"})) {
      continue;
    }
    if (key.starts_with("use_") || key.ends_with("_config") ||
        is_one_of(key, {"alora_invocation_tokens", "ensure_weight_tying", "layer_replication",
                        "lora_bias"})) {
      refuse_key(key);
    }
    log::warn("{}: ignoring the unknown key \"{}\", as PEFT does", json.source(), key);
  }
}

template <typename T>
std::vector<T> one_or_list(const JsonObject& json, std::string_view key) {
  return json.holds<T>(key) ? std::vector<T>{json.get<T>(key)} : json.get<std::vector<T>>(key, {});
}

ModuleSelector read_selector(const JsonObject& json, std::string_view key) {
  if (json.holds<std::string>(key)) return {.pattern = json.get<std::string>(key)};
  return {.names = json.get<std::vector<std::string>>(key, {})};
}

template <typename T>
std::vector<std::pair<std::string, T>> read_patterns(const JsonObject& json, std::string_view key) {
  std::vector<std::pair<std::string, T>> patterns;
  const auto object = json.get<JsonObject>(key, {});
  for (const std::string& pattern : object.keys()) {
    patterns.emplace_back(pattern, object.get<T>(pattern));
  }
  return patterns;
}

constexpr const char* kTokensKey = "trainable_token_indices";

std::map<std::string, std::vector<int32_t>> read_tokens(const JsonObject& json) {
  using Ids = std::vector<int64_t>;
  std::map<std::string, std::vector<int32_t>> by_module;
  for (const auto& [module, ids] :
       json.holds<Ids>(kTokensKey)
           ? std::vector{std::pair{std::string(), json.get<Ids>(kTokensKey)}}
           : read_patterns<Ids>(json, kTokensKey)) {
    const std::set<int64_t> distinct(ids.begin(), ids.end());
    if (ids.empty()) continue;
    if (distinct.size() < ids.size() || *distinct.begin() < 0 ||
        *distinct.rbegin() > kLargestTokenId)
      refuse("{}: \"{}\" must hold distinct token ids", json.source(), kTokensKey);
    by_module[module].assign(ids.begin(), ids.end());
  }
  return by_module;
}

template <typename T>
Json patterns_json(const std::vector<std::pair<std::string, T>>& patterns) {
  Json object = Json::object();
  for (const auto& [pattern, value] : patterns) object.set(pattern, Json::whole_if_exact(value));
  return object;
}

template <typename T>
Json or_null(const T& value) {
  return value.empty() ? Json() : Json(value);
}

Json selector_json(const ModuleSelector& selector) {
  return selector.names.empty() ? or_null(selector.pattern) : Json(selector.names);
}

}  // namespace

bool ModuleSelector::matches(std::string_view module) const {
  if (!pattern.empty()) return Regex(pattern).matches_whole(module);
  return std::ranges::any_of(names, [&](const auto& name) { return ends_in_module(module, name); });
}

bool LoraConfig::wants_all_linear() const {
  return lower_case(target_modules.pattern) == "all-linear";
}

bool LoraConfig::targets(std::string_view module) const {
  if (exclude_modules.matches(module) || saves_whole(module)) return false;
  if (wants_all_linear()) return true;
  if (!target_modules.matches(module)) return false;
  // A pattern or a whole path is not narrowed by layer.
  return layers_to_transform.empty() || !target_modules.pattern.empty() ||
         std::ranges::count(target_modules.names, module) > 0 || is_in_chosen_layer(*this, module);
}

bool LoraConfig::targets_parameter(std::string_view tensor) const {
  return ModuleSelector{target_parameters}.matches(tensor);
}

bool LoraConfig::saves_whole(std::string_view module) const {
  const std::string path = fmt::format(".{}.", module);
  return std::ranges::any_of(modules_to_save, [&](const std::string& name) {
    return path.find(fmt::format(".{}.", name)) != std::string::npos;
  });
}

std::set<int32_t> LoraConfig::trained_tokens() const {
  std::set<int32_t> all;
  for (const auto& [module, ids] : trainable_token_indices) all.insert(ids.begin(), ids.end());
  return all;
}

int64_t LoraConfig::rank_of(std::string_view module) const {
  return value_for(module, rank_pattern, rank);
}

double LoraConfig::scale_of(std::string_view module) const {
  const auto module_rank = static_cast<double>(rank_of(module));
  return value_for(module, alpha_pattern, alpha) /
         (use_rslora ? std::sqrt(module_rank) : module_rank);
}

LoraConfig parse_lora_config(std::string_view json_text, const std::string& source) {
  const auto json = JsonObject::parse(json_text, source);
  refuse_variants(json);
  LoraConfig config{
      .base_model_name_or_path = json.get<std::string>("base_model_name_or_path", ""),
      .revision = json.get<std::string>("revision", ""),
      .task_type = json.get<std::string>("task_type", ""),
      .rank = json.get<int64_t>("r", 8),
      .alpha = json.get<double>("lora_alpha", 8),
      .dropout = json.get<double>("lora_dropout", 0),
      .use_rslora = json.get<bool>("use_rslora", false),
      .fan_in_fan_out = json.get<bool>("fan_in_fan_out", false),
      .target_modules = read_selector(json, "target_modules"),
      .exclude_modules = read_selector(json, "exclude_modules"),
      .layers_to_transform = one_or_list<int64_t>(json, "layers_to_transform"),
      .layers_pattern = one_or_list<std::string>(json, "layers_pattern"),
      .rank_pattern = read_patterns<int64_t>(json, "rank_pattern"),
      .alpha_pattern = read_patterns<double>(json, "alpha_pattern"),
      .modules_to_save = json.get<std::vector<std::string>>("modules_to_save", {}),
      .target_parameters = json.get<std::vector<std::string>>("target_parameters", {}),
      .use_dora = json.get<bool>("use_dora", false),
      .trainable_token_indices = read_tokens(json)};
  std::erase(config.layers_pattern, "");
  if (config.rank < 1 || std::ranges::any_of(config.rank_pattern,
                                             [](const auto& entry) { return entry.second < 1; })) {
    refuse("{}: \"r\" and each rank in \"rank_pattern\" must be at least 1", source);
  }
  if (config.dropout < 0 || config.dropout >= 1) {
    refuse("{}: \"lora_dropout\" is {}, but must be from 0 to below 1", source, config.dropout);
  }
  return config;
}

// The keys are those that older releases of PEFT and serving engines know too.
std::string to_json_text(const LoraConfig& config) {
  Json json = {{"peft_type", "LORA"},
               {"task_type", or_null(config.task_type)},
               {"base_model_name_or_path", or_null(config.base_model_name_or_path)},
               {"revision", or_null(config.revision)},
               {"r", config.rank},
               {"lora_alpha", Json::whole_if_exact(config.alpha)},
               {"lora_dropout", config.dropout},
               {"use_rslora", config.use_rslora},
               {"bias", "none"},
               {"fan_in_fan_out", config.fan_in_fan_out},
               {"target_modules", selector_json(config.target_modules)},
               {"exclude_modules", selector_json(config.exclude_modules)},
               {"layers_to_transform", or_null(config.layers_to_transform)},
               {"layers_pattern", or_null(config.layers_pattern)},
               {"rank_pattern", patterns_json(config.rank_pattern)},
               {"alpha_pattern", patterns_json(config.alpha_pattern)},
               {"modules_to_save", or_null(config.modules_to_save)},
               {"init_lora_weights", true},
               {"inference_mode", true}};
  if (config.exclude_modules.empty()) json.erase("exclude_modules");
  if (config.use_dora) json.set("use_dora", true);
  if (const auto& tokens = config.trainable_token_indices; !tokens.empty())
    json.set(kTokensKey, tokens.contains("") ? Json(tokens.at("")) : Json(tokens));
  if (!config.target_parameters.empty()) {
    json.set("target_parameters", config.target_parameters);
    // Null would ask for PEFT's default.
    if (config.target_modules.empty()) json.set("target_modules", config.target_modules.names);
  }
  return json.dump(Json::Style::Indented);
}

}  // namespace shardtune
