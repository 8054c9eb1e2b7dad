#include "setup/text_adapter.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/regex.h"

namespace shardtune {
namespace {

// Of a name, or of a regular expression that spells the start of one.
std::string lengthened(std::string name, const ModelFacts& model) {
  static const Regex kBody(R"(\bmodel(?=\\?\.[^*+]))");
  for (size_t from = 0; const auto body = kBody.find(name, from);) {
    name.replace(body->begin, body->end - body->begin, model.text_model);
    from = body->begin + model.text_model.size();
  }
  return name;
}

LoraConfig lengthened(LoraConfig config, const ModelFacts& model) {
  const auto lengthen = [&](std::string& name) { name = lengthened(name, model); };
  for (ModuleSelector* selector : {&config.target_modules, &config.exclude_modules}) {
    lengthen(selector->pattern);
    std::ranges::for_each(selector->names, lengthen);
  }
  std::ranges::for_each(config.target_parameters, lengthen);
  std::ranges::for_each(config.modules_to_save, lengthen);
  for (auto& [module, ids] : std::exchange(config.trainable_token_indices, {}))
    config.trainable_token_indices[lengthened(module, model)] = ids;
  for (auto& [pattern, rank] : config.rank_pattern) lengthen(pattern);
  for (auto& [pattern, alpha] : config.alpha_pattern) lengthen(pattern);
  return config;
}

// transformers can load Qwen3.5's text model alone, and an adapter on that has shorter names.
std::shared_ptr<const LoadedAdapter> named_in_whole_model(
    std::shared_ptr<const LoadedAdapter> adapter, const ModelFacts& model) {
  const auto is_short = [](const NamedTensor& tensor) {
    return tensor.name.starts_with("model.layers.");
  };
  if (!adapter || !model.is_multimodal() || std::ranges::none_of(adapter->tensors, is_short))
    return adapter;
  LoadedAdapter renamed = *adapter;
  renamed.config = lengthened(adapter->config, model);
  for (NamedTensor& tensor : renamed.tensors) {
    const std::string module = tensor.name.substr(0, tensor.name.rfind(".lora_"));
    if (adapter->config.scale_of(module) != renamed.config.scale_of(lengthened(module, model))) {
      refuse("{}: write its rank_pattern and alpha_pattern for the whole model, where {} is {}",
             adapter->name_or_path, module, lengthened(module, model));
    }
    tensor.name = lengthened(tensor.name, model);
  }
  return std::make_shared<const LoadedAdapter>(std::move(renamed));
}

}  // namespace

// PEFT's short names also put LoRA on a vision tower, where text gives it no gradient.
std::shared_ptr<const LoadedAdapter> for_text_alone(std::shared_ptr<const LoadedAdapter> adapter,
                                                    const ModelFacts& model) {
  adapter = named_in_whole_model(std::move(adapter), model);
  const auto is_idle = [&](const NamedTensor& tensor) {
    return model.is_in_other_tower(tensor.name);
  };
  if (!adapter || std::ranges::none_of(adapter->tensors, is_idle)) return adapter;
  LoadedAdapter kept = *adapter;
  const size_t idle = std::erase_if(kept.tensors, is_idle);
  log::warn(
      "{} of the tensors of {} are outside the text model; text does not reach them, and what is "
      "trained or merged here leaves them out",
      idle, kept.name_or_path);
  return std::make_shared<const LoadedAdapter>(std::move(kept));
}

}  // namespace shardtune
