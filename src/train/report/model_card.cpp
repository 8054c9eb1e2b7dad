#include "train/report/model_card.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/json.h"
#include "core/regex.h"
#include "core/text.h"
#include "objectives/table.h"
#include "train/report/signal.h"

namespace shardtune::report {
namespace {

constexpr std::array kListedOptions = {
    "quantization", "dtype",         "lora_r",       "lora_alpha",      "lora_dropout",
    "use_dora",     "class_weights", "added_tokens", "modules_to_save", "global_batch_size",
    "max_length",   "packing",       "optim",        "learning_rate",   "lr_scheduler_type",
    "warmup_steps", "warmup_ratio",  "weight_decay", "max_grad_norm",   "seed"};

const HubNames& names_of(const AdapterInfo& info) {
  return row_named(info.objective, info.task).hub;
}

std::string_view model_class(const AdapterInfo& info, const ModelFacts& model) {
  const ObjectiveRow& row = row_named(info.objective, info.task);
  return model.is_multimodal() && row.head == Head::Vocabulary ? "AutoModelForImageTextToText"
                                                               : row.hub.model_class;
}

std::string on_one_line(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' '; }, ' ');
  return text;
}

// Nothing in a code span is markup, as long as its fence is longer than any run of backticks in it.
std::string code(const std::string& text) {
  std::string fence = "`";
  while (text.find(fence) != std::string::npos) fence += '`';
  return fmt::format("{0}{1}{2}{1}{0}", fence, fence.size() > 1 ? " " : "", on_one_line(text));
}

// A string literal, in Python and in YAML.
std::string literal(const std::string& text) { return Json(text).dump(); }

std::string last_part(const Path& path) {
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

bool is_on_hub(const AdapterInfo& info) { return !Path(info.model_name_or_path).is_absolute(); }

std::string front_matter(const AdapterInfo& info) {
  // The hub rejects a card whose base model it does not know.
  const std::string base =
      is_on_hub(info) ? fmt::format("base_model: {}\n", literal(info.model_name_or_path)) : "";
  return fmt::format(
      "---\n{}library_name: peft\npipeline_tag: {}\ntags:\n- lora\n- shardtune\n---\n", base,
      names_of(info).pipeline);
}

std::string results(const History& run, int64_t step) {
  const auto evaluation_at = [&](int64_t when) {
    const auto found = std::ranges::find_if(run.rows, [&](const Metrics& row) {
      return find_metric(row, "step") == when && std::ranges::any_of(row, [](const auto& figure) {
               return figure.first.starts_with(kEvalPrefix);
             });
    });
    return found == run.rows.end() ? Metrics() : *found;
  };
  const Metrics before = evaluation_at(0);
  std::string list;
  for (const auto& [name, value] : evaluation_at(step)) {
    if (!name.starts_with(kEvalPrefix)) continue;
    const std::optional<double> start = find_metric(before, name);
    list += fmt::format("- {}: {}{}\n", code(name), format_metric(name, value),
                        start ? ", from " + format_metric(name, *start) + " before training" : "");
  }
  if (list.empty()) list = "This adapter was not evaluated.\n";
  const std::string reward = trend_of(run, "reward");
  if (reward.empty()) return list;
  list += fmt::format(
      "\nThe mean reward in training ended at {}. Its parts, before their weights:\n\n", reward);
  for (const std::string& name : reward_names(run))
    list += fmt::format("- {}: {}\n", code(name), trend_of(run, "rewards/" + name + "/mean"));
  return list;
}

// Those of a multimodal model, or of one with experts, are hundreds of whole paths.
std::string targets_in_short(const ModuleSelector& targets) {
  const Regex in_layer(R"(model\.(?:\w+\.)?layers\.\d+\.(.*))");
  std::vector<std::string> names;
  for (const std::string& path : targets.names) {
    const std::string name = in_layer.match_start(path, 1).value_or(path);
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return targets.pattern + join(names);
}

std::string training(const PeftAdapter& adapter, const AdapterInfo& info, const History& run) {
  std::string list;
  const auto add = [&](std::string_view key, const std::string& value) {
    if (!value.empty()) list += fmt::format("- {}: {}\n", key, code(value));
  };
  for (const char* key : {"train_file", "validation_file"}) {
    std::vector<std::string> files = split_words(run.option(key), ',');
    std::ranges::transform(files, files.begin(), last_part);
    add(key, join(files));
  }
  if (!run.option("dataset_name").empty()) {
    for (const char* key : {"dataset_name", "dataset_config", "dataset_train_split",
                            "dataset_test_split", "dataset_revision"})
      add(key, run.option(key));
  }
  for (const char* key : {"train_weights", "validation_split"}) add(key, run.option(key));
  add("objective", info.objective);
  for (const Key& key : any_row_of(info.objective).keys) add(key.name, run.option(key.name));
  if (any_row_of(info.objective).uses("reward_funcs")) {
    // reward_command is left out, since its words may hold private paths or keys.
    const std::string judge = run.option("reward_model");
    add("reward_model", std::filesystem::exists(judge) ? last_part(judge) : judge);
    for (const char* key :
         {"reward_funcs", "reward_pattern", "reward_weights", "temperature", "max_new_tokens"})
      add(key, run.option(key));
  }
  add("prompt_format", info.prompt_format);
  add("class_names", join(info.class_names));
  add("language", info.language);
  add("lora_target_modules", targets_in_short(adapter.config.target_modules));
  add("lora_target_parameters", targets_in_short({adapter.config.target_parameters}));
  for (const char* key : kListedOptions) add(key, run.option(key));
  return list;
}

std::string torch_type(const AdapterInfo& info) {
  return info.dtype == "bf16"   ? "torch.bfloat16"
         : info.dtype == "fp16" ? "torch.float16"
                                : "torch.float32";
}

std::string call(std::string_view function, const std::vector<std::string>& arguments,
                 std::string_view indent = "") {
  const std::string next_line = fmt::format("\n{}    ", indent);
  return fmt::format("{}({}{},\n{})", function, next_line, join(arguments, "," + next_line),
                     indent);
}

// transformers quantizes every linear that is not listed, and PEFT cannot load a trained one then.
std::string quantization_config(const PeftAdapter& adapter, const AdapterInfo& info) {
  std::vector<std::string> skipped = adapter.config.modules_to_save;
  for (const std::string& head : split_words(names_of(info).head)) {
    if (std::ranges::count(skipped, head) == 0) skipped.push_back(head);
  }
  std::vector<std::string> arguments = {"load_in_8bit=True"};
  if (info.quantization != "int8") {
    arguments = {"load_in_4bit=True", "bnb_4bit_quant_type=" + literal(info.quantization),
                 fmt::format("bnb_4bit_use_double_quant={}", info.double_quant ? "True" : "False"),
                 "bnb_4bit_compute_dtype=" + torch_type(info)};
  }
  arguments.push_back("llm_int8_skip_modules=" + Json(skipped).dump(Json::Style::Spaced));
  return call("transformers.BitsAndBytesConfig", arguments, "    ");
}

// A Python dictionary. In `entry`, {0} is a class's id and {1} its name.
std::string class_table(const AdapterInfo& info, fmt::format_string<size_t, std::string> entry) {
  std::vector<std::string> entries;
  entries.reserve(info.class_names.size());
  for (const std::string& name : info.class_names) {
    entries.push_back(fmt::format(entry, entries.size(), literal(name)));
  }
  return "{" + join(entries) + "}";
}

std::string python_example(const PeftAdapter& adapter, const AdapterInfo& info,
                           const ModelFacts& model) {
  std::string base = literal(info.model_name_or_path);
  if (!info.model_revision.empty()) base += ", revision=" + literal(info.model_revision);
  std::vector<std::string> arguments = {base, "dtype=" + torch_type(info)};
  if (!info.class_names.empty()) {
    arguments.push_back("id2label=" + class_table(info, "{0}: {1}"));
    arguments.push_back("label2id=" + class_table(info, "{1}: {0}"));
  } else if (info.num_labels > 0) {
    arguments.push_back(fmt::format("num_labels={}", info.num_labels));
  }
  if (const auto type = info.options.find("problem_type"); type != info.options.end())
    arguments.push_back("problem_type=" + literal(type->second));
  if (!info.quantization.empty() && info.quantization != "none") {
    arguments.push_back("quantization_config=" + quantization_config(adapter, info));
  }

  std::vector<std::string> lines = {
      "import peft\nimport torch\nimport transformers\n",
      "base = " + call(fmt::format("transformers.{}.from_pretrained", model_class(info, model)),
                       arguments)};
  if (const std::string_view step = names_of(info).for_added_tokens;
      !step.empty() && (model.added_rows != 0 || !adapter.config.trainable_token_indices.empty()))
    lines.push_back(fmt::format(fmt::runtime(step), model.vocabulary));
  if (model.added_rows != 0) {
    lines.push_back(
        fmt::format("base.resize_token_embeddings({}, mean_resizing=False)", model.vocabulary));
  }
  if (!info.language.empty()) {
    lines.push_back(fmt::format("base.generation_config.update(language={}, task={})",
                                literal(info.language), literal(info.speech_task)));
  }
  if (info.options.contains("suppress_tokens")) {
    lines.emplace_back(
        "base.generation_config.update(suppress_tokens=None, begin_suppress_tokens=None)");
  }
  lines.emplace_back(R"(model = peft.PeftModel.from_pretrained(base, "."))");
  if (const std::string_view processor = names_of(info).processor_class; !processor.empty()) {
    lines.push_back(
        fmt::format("processor = transformers.{}.from_pretrained({})", processor, base));
  } else {
    lines.push_back(fmt::format("tokenizer = transformers.AutoTokenizer.from_pretrained({})",
                                adapter.has_vocabulary() ? R"(".", config=base.config)" : base));
  }
  if (!names_of(info).set_up.empty()) lines.emplace_back(names_of(info).set_up);
  if (info.options.contains("source_prefix")) {
    lines.push_back(fmt::format("source_prefix = {}  # goes before each source",
                                literal(info.options.at("source_prefix"))));
  }
  if (adapter.files.contains(std::string(kChatTemplateFile))) {
    lines.push_back(fmt::format(R"(tokenizer.chat_template = open("{}", encoding="utf-8").read())",
                                kChatTemplateFile));
  }
  return join(lines, "\n");
}

std::string usage(const PeftAdapter& adapter, const AdapterInfo& info, const ModelFacts& model) {
  std::string text = R"(From this folder:

```sh
shardtune predict --adapter_name_or_path . --input_file rows.jsonl
shardtune merge --adapter_name_or_path . --to ../merged
```

)";
  if (model.has_own_classifier && row_named(info.objective, info.task).head == Head::Sequence)
    return text +
           "transformers has no classifier for this kind of model, so PEFT cannot load it.\n";
  text += fmt::format("This loads the model as it was trained:\n\n```python\n{}\n```\n",
                      python_example(adapter, info, model));
  if (model.has_experts && info.quantization != "none") {
    text +=
        "\ntransformers leaves the experts unquantized, which training did not. The merged folder "
        "is closer.\n";
  }
  if (info.quantization == "int8") {
    text +=
        "\nIn 8 bits, bitsandbytes also rounds the activations, which training did not. The merged "
        "folder is closer.\n";
  }
  return text;
}

}  // namespace

std::string model_card(const PeftAdapter& adapter, const History& run, int64_t step,
                       const ModelFacts& model) {
  const AdapterInfo info = adapter.info.value_or(AdapterInfo{});
  const std::string base =
      code(is_on_hub(info) ? info.model_name_or_path : last_part(info.model_name_or_path));
  return fmt::format(
      "{}\n# A LoRA adapter for {}\n\nTrained with shardtune for {} step{}. The licences of the "
      "base model and of the data apply.\n\n## Use\n\n{}\n## Results\n\n{}\n## Training\n\n{}",
      front_matter(info), base, step, step == 1 ? "" : "s", usage(adapter, info, model),
      results(run, step), training(adapter, info, run));
}

}  // namespace shardtune::report
