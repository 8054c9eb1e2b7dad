#include "models/adapter/adaptation.h"

#include <algorithm>
#include <functional>

#include "core/error.h"
#include "core/text.h"
#include "models/adapter/lora.h"

namespace shardtune::models {
namespace {

// PEFT lists these for every classifier, whichever the model has.
bool is_classifier_name(std::string_view name) {
  return name == "classifier" || name == "score" || name == "pre_classifier";
}

std::string last_part(const std::string& path) { return path.substr(path.rfind('.') + 1); }

void add_once(std::vector<std::string>& names, std::string name) {
  if (std::ranges::find(names, name) == names.end()) names.push_back(std::move(name));
}

std::vector<std::string> names_of(const std::vector<TreatedModule>& modules,
                                  const std::function<bool(const TreatedModule&)>& wanted) {
  std::vector<std::string> names;
  for (const TreatedModule& treated : modules) {
    if (wanted(treated)) add_once(names, last_part(treated.module.path));
  }
  return names;
}

[[noreturn]] void refuse_unmatched(std::string_view key, const std::string& name,
                                   const std::vector<std::string>& candidates) {
  const std::optional<std::string> nearest = nearest_word(name, candidates);
  refuse("{}: \"{}\" matches no module of this model{} It has {}", key, name,
         nearest ? fmt::format("; did you mean {}?", *nearest) : ".", join(candidates));
}

// PEFT ties a head's rows to the embedding's, so tied modules cannot go separate ways.
std::map<std::string, std::vector<int32_t>> tokens_by_table(
    const std::vector<TreatedModule>& modules) {
  std::map<std::string, std::vector<int32_t>> by_table;
  for (const auto& [module, treatment] : modules) {
    if (treatment.tokens) by_table[module.token_table] = treatment.tokens->ids;
  }
  for (const auto& [module, treatment] : modules) {
    if (module.token_table.empty() || !treatment.trained_whole || by_table.empty()) continue;
    refuse(
        "with added tokens, modules_to_save needs both the embedding and the head or neither, "
        "but it has only {}",
        module.path);
  }
  return by_table;
}

}  // namespace

LoraConfig complete(LoraConfig adapter, const ModelFacts& facts, std::string_view peft_task_type) {
  const std::vector<std::string>& names = adapter.target_modules.names;
  if ((adapter.target_modules.empty() && adapter.target_parameters.empty()) ||
      names == std::vector<std::string>{"peft-default"}) {
    if (facts.peft_default_targets.empty()) {
      refuse("lora_target_modules: PEFT has no default for {} models; use all-linear, or names",
             facts.family);
    }
    adapter.target_modules = {.names = facts.peft_default_targets};
  } else if (names == std::vector<std::string>{"all-linear"}) {
    adapter.target_modules = {.pattern = "all-linear"};
  }
  adapter.task_type = peft_task_type;
  adapter.fan_in_fan_out = facts.fan_in_fan_out;
  return adapter;
}

Treatment treatment_of(const Module& module, const Targets& targets) {
  const LoraConfig& adapter = targets.adapter;
  if (adapter.saves_whole(module.path)) {
    // These stay frozen here, and check_outcome says why.
    return {.trained_whole =
                module.kind != ModuleKind::Convolution && module.kind != ModuleKind::Experts};
  }
  if (const std::vector<int32_t>* ids = targets.tokens_of(module)) {
    if (!targets.include(module)) return {.tokens = token_rows_for(module, *ids)};
    refuse("{} cannot have both LoRA and added tokens; remove it from lora_target_modules",
           module.path);
  }
  if (!targets.include(module)) return {};
  if (module.kind == ModuleKind::Convolution) {
    refuse("lora_target_modules takes in {}, but convolutions stay frozen; remove it", module.path);
  }
  if (module.kind == ModuleKind::Norm) {
    refuse(
        "lora_target_modules takes in {}, but a norm takes no LoRA; to train it, "
        "move {} to modules_to_save",
        module.path, last_part(module.path));
  }
  const std::string key = module.is_parameter ? parameter_of(module) : module.path;
  AdapterSpec lora = lora_for(module, targets.owner_of(module), adapter.rank_of(key),
                              adapter.scale_of(key), adapter.dropout);
  if (adapter.use_dora) {
    if (module.kind != ModuleKind::Linear || module.is_head || module.is_parameter ||
        !adapter.target_parameters.empty()) {
      refuse(
          "use_dora: DoRA goes on no experts, parameters, head or embedding, and the targets take "
          "in {}; name the others in lora_target_modules, such as q_proj,k_proj,v_proj,o_proj",
          module.path);
    }
    lora.magnitude = magnitude_for(module);
  }
  return {.adapter = lora};
}

void check_names(const LoraConfig& adapter, const std::vector<TreatedModule>& modules) {
  const auto any = [&](auto matches) {
    return std::ranges::any_of(modules, [&](const auto& each) {
      return std::ranges::any_of(paths_of(each.module), matches);
    });
  };
  for (const std::string& name : adapter.target_modules.names) {
    const ModuleSelector one{.names = {name}};
    if (any([&](const auto& path) { return one.matches(path); })) continue;
    refuse_unmatched("lora_target_modules", name, names_of(modules, [](const auto& each) {
                       return is_inner_linear(each.module);
                     }));
  }
  std::vector<std::string> parameters;
  for (const auto& [module, treatment] : modules) {
    if (is_inner_linear(module)) parameters.push_back(parameter_of(module));
  }
  for (const std::string& name : adapter.target_parameters) {
    const LoraConfig one{.target_parameters = {name}};
    if (std::ranges::any_of(parameters,
                            [&](const auto& tensor) { return one.targets_parameter(tensor); }))
      continue;
    refuse("lora_target_parameters: \"{}\" matches no matrix of this model, such as {}", name,
           parameters.back());
  }
  for (const std::string& name : adapter.modules_to_save) {
    const LoraConfig one{.modules_to_save = {name}};
    if (any([&](const auto& path) { return one.saves_whole(path); })) continue;
    if (is_classifier_name(name) && adapter.task_type.ends_with("_CLS")) continue;
    refuse_unmatched("modules_to_save", name, names_of(modules, [](const auto&) { return true; }));
  }
}

void check_outcome(const LoraConfig& adapter, const std::vector<Weight>& weights) {
  for (const Weight& weight : weights) {
    const std::string module =
        weight.of_expert ? weight.of_expert->module : weight.name.substr(0, weight.name.rfind('.'));
    if (weight.trainable || weight.source.empty() || !adapter.saves_whole(module)) continue;
    // The reference model reads a frozen twin of what is trained whole.
    if (std::ranges::any_of(weights, [&](const Weight& other) {
          return other.trainable && other.name == weight.name;
        }))
      continue;
    refuse("modules_to_save takes in {}, which always stays frozen; name the modules beside it",
           module);
  }
  if (std::ranges::none_of(
          weights, [](const auto& w) { return w.trainable && w.role == WeightRole::LoraA; })) {
    const ModuleSelector& targets = adapter.target_modules;
    refuse("lora_target_modules ({}) leaves no module with an adapter; all-linear fits any model",
           targets.names.empty() ? targets.pattern : join(targets.names));
  }
}

LoraConfig spelled_out(LoraConfig adapter, const std::vector<TreatedModule>& modules,
                       const ModelFacts& facts) {
  adapter.trainable_token_indices = tokens_by_table(modules);
  if (facts.is_multimodal() || facts.has_experts || !adapter.target_parameters.empty()) {
    adapter.target_modules = {};
    adapter.target_parameters.clear();
    adapter.layers_to_transform.clear();
    adapter.layers_pattern.clear();
    adapter.modules_to_save.clear();
    for (const auto& [module, treatment] : modules) {
      if (treatment.adapter && module.is_parameter)
        adapter.target_parameters.push_back(parameter_of(module));
      if (treatment.adapter && !module.is_parameter)
        adapter.target_modules.names.push_back(module.path);
      if (treatment.trained_whole) adapter.modules_to_save.push_back(module.path);
    }
    // PEFT refuses dropout beside such targets, and only training uses it.
    if (!adapter.target_parameters.empty()) adapter.dropout = 0;
  } else if (adapter.wants_all_linear()) {
    adapter.target_modules = {.names = names_of(modules, [](const auto& each) {
                                return each.treatment.adapter.has_value();
                              })};
  }
  for (const auto& [module, treatment] : modules) {
    const std::string top = module.path.substr(0, module.path.find('.'));
    if (module.is_head && is_classifier_name(top)) add_once(adapter.modules_to_save, top);
  }
  return adapter;
}

}  // namespace shardtune::models
