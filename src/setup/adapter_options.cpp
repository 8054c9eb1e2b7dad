#include "setup/adapter_options.h"

#include <algorithm>
#include <array>

#include "core/log.h"
#include "options/parse.h"

namespace shardtune {
namespace {

// Beside AdapterInfo's own fields, these say how rows were read.
constexpr auto kRecordedKeys = std::to_array<std::string_view>(
    {"dataset_text_field", "target_field", "label_field", "label_mask_field", "label_pattern",
     "template_date", "train_on", "max_length", "max_target_length"});

bool is_open(const Options& options, std::string_view key) {
  return !options.given.contains(std::string(key)) ||
         value_text(*find_option(key), options) == "auto";
}

void supply(Options& options, std::string_view key, const std::string& value, const Path& file) {
  const OptionSpec* spec = find_option(key);  // a later version may record keys that this one lacks
  if (spec == nullptr || value.empty() || !is_open(options, key)) return;
  store_value(*spec, {.key = std::string(key), .values = {value}, .origin = file}, options);
}

void adopt_info(const AdapterInfo& info, const Path& file, Options& options) {
  if (options.model_name_or_path.empty() || options.model_name_or_path == info.model_name_or_path) {
    supply(options, "model_revision", info.model_revision, file);
  }
  supply(options, "model_name_or_path", info.model_name_or_path, file);
  supply(options, "task", info.task, file);
  supply(options, "quantization", info.quantization, file);
  if (!info.quantization.empty())
    supply(options, "double_quant", info.double_quant ? "true" : "false", file);
  supply(options, "prompt_format", info.prompt_format, file);
  supply(options, "language", info.language, file);
  supply(options, "speech_task", info.speech_task, file);
  if (options.task == info.task) {
    if (info.num_labels > 0) supply(options, "num_labels", std::to_string(info.num_labels), file);
    if (options.class_names.empty()) options.class_names = info.class_names;
  }
  for (const auto& [key, value] : info.options) supply(options, key, value, file);
}

// PEFT records a classifier's size nowhere but in its head's shape.
void adopt_head_size(const PeftAdapter& adapter, Options& options) {
  for (const char* name : {"score.weight", "classifier.weight", "classifier.out_proj.weight"}) {
    const NamedTensor* head = find_tensor(adapter.tensors, name);
    if (head != nullptr && !head->shape.empty() && !options.num_labels)
      options.num_labels = head->shape[0];
  }
}

void adopt_shape(const LoraConfig& config, Options& options) {
  const Options asked = options;
  options.lora_r = config.rank;
  options.lora_alpha = config.alpha;
  options.use_rslora = config.use_rslora;
  for (const char* key : {"lora_r", "lora_alpha", "use_rslora"}) {
    const OptionSpec& spec = *find_option(key);
    if (asked.given.contains(key) && value_text(spec, asked) != value_text(spec, options)) {
      log::warn("{} is {}, as in the adapter, and not {}", key, value_text(spec, options),
                value_text(spec, asked));
    }
  }
  const ModuleSelector& targets = config.target_modules;
  options.lora_target_modules =
      targets.pattern.empty() ? targets.names : std::vector{targets.pattern};
  if (!options.given.contains("lora_dropout")) options.lora_dropout = config.dropout;
}

ModuleSelector selector_of(const std::vector<std::string>& targets) {
  if (targets.size() != 1) return {.names = targets};
  if (targets[0] == "peft-default") return {};
  const bool is_pattern =
      targets[0] == "all-linear" || targets[0].find_first_of("*|([\\+") != std::string::npos;
  return is_pattern ? ModuleSelector{.pattern = targets[0]} : ModuleSelector{.names = targets};
}

std::string name_of(data::PromptFormat format) {
  constexpr std::array kNames = {"", "raw", "alpaca", "chat"};
  return kNames.at(static_cast<size_t>(format));
}

}  // namespace

void adopt_adapter(const PeftAdapter& adapter, const Path& folder, Options& options) {
  if (adapter.info) adopt_info(*adapter.info, folder / "shardtune.json", options);
  const Path file = folder / "adapter_config.json";
  if (options.model_name_or_path.empty())
    supply(options, "model_revision", adapter.config.revision, file);
  supply(options, "model_name_or_path", adapter.config.base_model_name_or_path, file);
  supply(options, "task", adapter.config.task_type, file);
  if (adapter.files.contains(std::string(kChatTemplateFile))) {
    supply(options, "chat_template", folder / kChatTemplateFile, file);
  }
  adopt_head_size(adapter, options);
  adopt_shape(adapter.config, options);
}

LoraConfig lora_config_of(const Options& options, const PeftAdapter* given) {
  LoraConfig config;
  if (given != nullptr) {
    config = given->config;
  } else {
    config.rank = options.lora_r;
    config.alpha = options.lora_alpha;
    config.use_rslora = options.use_rslora;
    config.target_modules = selector_of(options.lora_target_modules);
  }
  config.dropout = options.lora_dropout;
  for (const std::string& module : options.modules_to_save) {
    if (std::ranges::count(config.modules_to_save, module) == 0)
      config.modules_to_save.push_back(module);
  }
  const bool is_local = std::filesystem::is_directory(options.model_name_or_path);
  config.base_model_name_or_path =
      is_local ? std::filesystem::canonical(options.model_name_or_path).string()
               : options.model_name_or_path;
  config.revision = is_local ? "" : options.model_revision;
  return config;
}

AdapterInfo adapter_info_of(const Options& options, const data::Findings& findings) {
  const LoraConfig config = lora_config_of(options, nullptr);
  AdapterInfo info{.model_name_or_path = config.base_model_name_or_path,
                   .model_revision = config.revision,
                   .task = options.task,
                   .quantization = options.quantization,
                   .double_quant = options.double_quant,
                   .dtype = options.dtype,
                   .prompt_format = name_of(findings.prompt_format),
                   .language = options.language,
                   .speech_task = options.task == "speech" ? options.speech_task : "",
                   .num_labels = findings.num_labels,
                   .class_names = findings.class_names};
  const auto record = [&](std::string_view key) {
    const OptionField field = find_option(key)->field;
    const auto* text = std::get_if<std::string Options::*>(&field);
    const std::string value =
        text != nullptr ? options.**text : value_text(*find_option(key), options);
    if (!value.empty()) info.options.emplace(key, value);
  };
  std::ranges::for_each(kRecordedKeys, record);
  if (options.random_init) {
    record("random_init");
    record("seed");
  }
  return info;
}

}  // namespace shardtune
