#include "setup/adapter_options.h"

#include <algorithm>
#include <array>

#include "core/hash.h"
#include "core/log.h"
#include "core/text.h"
#include "io/weights/weight_store.h"
#include "options/parse.h"
#include "setup/own_tokenizer.h"
#include "setup/reference.h"
#include "setup/sampling_options.h"

namespace shardtune {
namespace {

// Beside AdapterInfo's own fields, these say how rows were read. The first kind says little of rows
// for another objective.
constexpr auto kColumnKeys =
    std::to_array<std::string_view>({"dataset_text_field", "target_field", "label_field",
                                     "label_mask_field", "label_pattern", "train_on"});
constexpr auto kModelKeys =
    std::to_array<std::string_view>({"template_date", "max_length", "max_target_length"});
// For `eval` alone, of a run that sampled. A command or a reward model is never taken from an
// adapter, so the built-in rewards apply only beside the same kinds of those as the run had.
const std::string kRolloutKeys = fmt::format("max_new_tokens {}", kSamplingKeys);
constexpr std::string_view kRewardKeys = "reward_funcs answer_field reward_pattern reward_weights";
constexpr const char* kOtherRewards = "other_rewards";

std::string other_rewards_in(const rewards::Settings& rewards) {
  std::vector<std::string> kinds;
  if (!rewards.reward_command.empty()) kinds.emplace_back("command");
  if (!rewards.reward_model.empty()) kinds.emplace_back("model");
  return kinds.empty() ? "none" : join(kinds);
}

bool is_open(const Options& options, std::string_view key) {
  return !options.given.contains(std::string(key)) ||
         value_text(*find_option(key), options) == "auto";
}

void supply(Options& options, std::string_view key, const std::string& value, const Path& file) {
  const OptionSpec* spec = find_option(key);  // a later version may record keys that this one lacks
  if (spec == nullptr || value.empty() || !is_open(options, key)) return;
  store_value(*spec, {.key = std::string(key), .values = {value}, .origin = file}, options);
}

void supply_task(Options& options, const std::string& task, const Path& file) {
  if (any_row_of(options.goal.objective).is_one_of_several_tasks())
    supply(options, "task", task, file);
}

// So that `eval` weighs classes as the run did, and not by its own rows.
void adopt_class_weights(const std::string& recorded, Options& options) {
  std::vector<std::string>& weights = options.data.class_weights;
  if (!options.given.contains("class_weights") || join(weights) == data::kBalanced)
    weights = split_words(recorded, ',');
}

void adopt_info(const AdapterInfo& info, const Path& file, Use use, Options& options) {
  // Training on is supervised unless the options say otherwise.
  if (use != Use::Training) supply(options, "objective", info.objective, file);
  const bool same_objective = options.goal.objective == info.objective;
  if (options.model.model_name_or_path.empty() ||
      options.model.model_name_or_path == info.model_name_or_path) {
    supply(options, "model_revision", info.model_revision, file);
  }
  supply(options, "model_name_or_path", info.model_name_or_path, file);
  supply_task(options, info.task, file);
  supply(options, "quantization", info.quantization, file);
  if (!info.quantization.empty())
    supply(options, "double_quant", info.double_quant ? "true" : "false", file);
  supply(options, "prompt_format", info.prompt_format, file);
  supply(options, "language", info.language, file);
  supply(options, "speech_task", info.speech_task, file);
  if (options.goal.task == info.task) {
    if (info.num_labels > 0) supply(options, "num_labels", std::to_string(info.num_labels), file);
    if (options.data.class_names.empty()) options.data.class_names = info.class_names;
  }
  const bool same_rewards =
      !options.given.contains("reward_funcs") && info.options.contains(kOtherRewards) &&
      info.options.at(kOtherRewards) == other_rewards_in(options.goal.rewards);
  for (const auto& [key, value] : info.options) {
    if (has_word(kRolloutKeys, key) || has_word(kRewardKeys, key)) {
      if (use == Use::Evaluation && same_objective && (same_rewards || !has_word(kRewardKeys, key)))
        supply(options, key, value, file);
      continue;
    }
    if (key == "class_weights") {
      if (use != Use::Training) adopt_class_weights(value, options);
      continue;
    }
    if (key == "problem_type" && options.goal.task != info.task) continue;
    const bool is_own = std::ranges::count(kColumnKeys, key) > 0 ||
                        (find_option(key) != nullptr && find_option(key)->field == nullptr);
    if (same_objective || !is_own) supply(options, key, value, file);
  }
}

// PEFT records a classifier's size nowhere but in its head's shape.
void adopt_head_size(const PeftAdapter& adapter, Options& options) {
  for (const char* name : {"score.weight", "classifier.weight", "classifier.out_proj.weight"}) {
    const NamedTensor* head = find_tensor(adapter.tensors, name);
    if (head != nullptr && !head->shape.empty() && !options.data.num_labels)
      options.data.num_labels = head->shape[0];
  }
}

void adopt_shape(const LoraConfig& config, Options& options) {
  const Options asked = options;
  options.adapter.lora_r = config.rank;
  options.adapter.lora_alpha = config.alpha;
  options.adapter.use_rslora = config.use_rslora;
  options.adapter.use_dora = config.use_dora;
  for (const char* key : {"lora_r", "lora_alpha", "use_rslora", "use_dora"}) {
    const OptionSpec& spec = *find_option(key);
    if (asked.given.contains(key) && value_text(spec, asked) != value_text(spec, options)) {
      log::warn("{} is {}, as in the adapter, and not {}", key, value_text(spec, options),
                value_text(spec, asked));
    }
  }
  for (const char* key : {"lora_target_modules", "lora_target_parameters"}) {
    if (asked.flags.contains(key))
      log::warn("--{} has no effect, since the adapter's own targets apply", key);
  }
  options.adapter.lora_target_parameters = config.target_parameters;
  const ModuleSelector& targets = config.target_modules;
  options.adapter.lora_target_modules =
      targets.pattern.empty() ? targets.names : std::vector{targets.pattern};
  if (!options.given.contains("lora_dropout")) options.adapter.lora_dropout = config.dropout;
}

ModuleSelector selector_of(const std::vector<std::string>& targets) {
  if (targets.size() != 1) return {.names = targets};
  if (targets[0] == "peft-default") return {};
  const bool is_pattern =
      targets[0] == "all-linear" || targets[0].find_first_of("*|([\\+") != std::string::npos;
  return is_pattern ? ModuleSelector{.pattern = targets[0]} : ModuleSelector{.names = targets};
}

}  // namespace

void adopt_adapter(const PeftAdapter& adapter, const Path& folder, Use use, Options& options) {
  // Another tool's adapter says nothing of quantizing, and is merged into the base as that is
  // stored.
  if (use == Use::Export && !adapter.info) supply(options, "quantization", "none", folder);
  if (adapter.info) adopt_info(*adapter.info, folder / "shardtune.json", use, options);
  const Path file = folder / "adapter_config.json";
  if (options.model.model_name_or_path.empty())
    supply(options, "model_revision", adapter.config.revision, file);
  supply(options, "model_name_or_path", adapter.config.base_model_name_or_path, file);
  supply_task(options, adapter.config.task_type, file);
  // With more of a tokenizer, its template is found as a model's would be.
  if (const auto found = adapter.files.find(std::string(kChatTemplateFile));
      found != adapter.files.end() && !changes_tokenizer(adapter)) {
    const bool is_checkpoint = !std::filesystem::is_directory(folder);
    supply(options, "chat_template",
           is_checkpoint ? found->second : (folder / kChatTemplateFile).string(), file);
  }
  adopt_head_size(adapter, options);
  adopt_shape(adapter.config, options);
}

void adopt_merged_model(const Path& folder, Options& options) {
  const auto config = JsonObject::read(folder / "config.json");
  if (!config.has(kMergedInfoKey)) return;
  // A file's quantization is for the file's model.
  if (options.flags.contains("model_name_or_path") && !options.flags.contains("quantization")) {
    options.given.erase("quantization");
  }
  adopt_info(read_adapter_info(config.get<JsonObject>(kMergedInfoKey)), config.source(),
             Use::Evaluation, options);
  if (options.model.quantization != Quantization::None) {
    log::warn(
        "{} is a merged model, and quantizing it again loses part of the tuning; remove "
        "`quantization` to use it as it is stored",
        options.model.model_name_or_path);
  }
}

LoraConfig lora_config_of(const Options& options, const PeftAdapter* given) {
  LoraConfig config;
  if (given != nullptr) {
    config = given->config;
  } else {
    config.rank = options.adapter.lora_r;
    config.alpha = options.adapter.lora_alpha;
    config.use_rslora = options.adapter.use_rslora;
    config.use_dora = options.adapter.use_dora;
    config.target_modules = selector_of(options.adapter.lora_target_modules);
    config.target_parameters = options.adapter.lora_target_parameters;
  }
  config.dropout = options.adapter.lora_dropout;
  for (const std::string& module : options.adapter.modules_to_save) {
    if (std::ranges::count(config.modules_to_save, module) == 0)
      config.modules_to_save.push_back(module);
  }
  const bool is_local = std::filesystem::is_directory(options.model.model_name_or_path);
  config.base_model_name_or_path =
      is_local ? std::filesystem::canonical(options.model.model_name_or_path).string()
               : options.model.model_name_or_path;
  config.revision = is_local ? "" : options.model.model_revision;
  return config;
}

AdapterInfo adapter_info_of(const Setup& setup) {
  const Options& options = setup.options;
  const ObjectiveRow& row = setup.objective->row();
  const LoraConfig config = lora_config_of(options, nullptr);
  const auto text = [&](std::string_view key) { return plain_value(*find_option(key), options); };
  const data::PromptFormat format = setup.data.train.findings().prompt_format;
  AdapterInfo info{.model_name_or_path = config.base_model_name_or_path,
                   .model_revision = config.revision,
                   .task = options.goal.task,
                   .objective = std::string(row.objective),
                   .quantization = setup.model.facts().stored_quantization.empty()
                                       ? text("quantization")
                                       : "none",
                   .double_quant = options.model.double_quant,
                   .dtype = text("dtype"),
                   .language = options.data.language,
                   .speech_task = row.uses("speech_task") ? text("speech_task") : "",
                   .base_fingerprint = setup.store ? setup.store->fingerprint() : 0};
  if (format != data::PromptFormat::Auto)
    info.prompt_format = word_for(data::kPromptFormats, format);
  if (is_classifier(row.head)) {
    info.num_labels = options.data.num_labels.value_or(0);
    info.class_names = options.data.class_names;
  }
  if (setup.objective->has_reference()) {
    info.ref_adapter = setup.reference ? setup.reference->name_or_path : kNoReference;
    info.ref_fingerprint = reference_fingerprint(setup.reference.get());
  }

  const auto record = [&](std::string_view key) {
    if (!text(key).empty()) info.options.emplace(key, text(key));
  };
  std::ranges::for_each(kColumnKeys, record);
  std::ranges::for_each(kModelKeys, record);
  std::ranges::for_each(row.keys, record, &Key::name);
  for (const char* key : {"source_prefix", "problem_type", "mlm_probability"}) {
    if (row.uses(key)) record(key);
  }
  if (row.uses("class_weights") && !options.data.class_weights.empty())
    info.options.emplace("class_weights", join(options.data.class_weights, ","));
  if (row.is_sampled()) {
    std::ranges::for_each(split_words(fmt::format("{} {}", kRolloutKeys, kRewardKeys)), record);
    const rewards::Settings& rewards = options.goal.rewards;
    if (!options.sampling.stop.empty()) info.options["stop"] = Json(options.sampling.stop).dump();
    info.options["reward_funcs"] = join(rewards.reward_funcs, ",");
    info.options["reward_weights"] = join(rewards.reward_weights, ",");
    info.options[kOtherRewards] = other_rewards_in(rewards);
  }
  if (options.data.clean_text) record("clean_text");
  if (!options.data.suppress_tokens) record("suppress_tokens");
  if (options.model.random_init) {
    record("random_init");
    record("seed");
  }
  return info;
}

AdapterInfo merged_info_of(const Setup& setup) {
  AdapterInfo info = adapter_info_of(setup);
  info.model_name_or_path = info.model_revision = info.dtype = "";
  info.base_fingerprint = 0;
  info.quantization = "none";
  info.double_quant = false;
  info.prompt_format = word_for(data::kPromptFormats, setup.options.data.prompt_format);
  return info;
}

uint64_t fingerprint_of(const PeftAdapter* adapter) {
  uint64_t hash = 0;
  for (size_t i = 0; adapter != nullptr && i < adapter->tensors.size(); ++i) {
    hash = hash_bytes(adapter->tensors[i].bytes.data(), adapter->tensors[i].bytes.size(), hash);
  }
  return hash;
}

}  // namespace shardtune
