#include "train/report/model_card.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/text.h"

namespace shardtune::report {
namespace {

struct TaskNames {
  std::string_view task;
  std::string_view pipeline;
  std::string_view auto_class;
};
constexpr auto kTasks = std::to_array<TaskNames>({
    {"causal_lm", "text-generation", "AutoModelForCausalLM"},
    {"seq2seq", "text-generation", "AutoModelForSeq2SeqLM"},
    {"speech", "automatic-speech-recognition", "AutoModelForSpeechSeq2Seq"},
    {"sequence_classification", "text-classification", "AutoModelForSequenceClassification"},
    {"token_classification", "token-classification", "AutoModelForTokenClassification"},
});

constexpr std::array kListedOptions = {"quantization",
                                       "dtype",
                                       "lora_r",
                                       "lora_alpha",
                                       "lora_dropout",
                                       "modules_to_save",
                                       "global_batch_size",
                                       "max_length",
                                       "packing",
                                       "optim",
                                       "learning_rate",
                                       "lr_scheduler_type",
                                       "warmup_steps",
                                       "warmup_ratio",
                                       "weight_decay",
                                       "max_grad_norm",
                                       "seed"};

const TaskNames& names_of(const AdapterInfo& info) {
  const auto* found = std::ranges::find(kTasks, info.task, &TaskNames::task);
  return found == kTasks.end() ? kTasks[0] : *found;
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
std::string literal(const std::string& text) {
  std::string quoted = "\"";
  for (const char c : on_one_line(text)) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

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
      return find_metric(row, "step") == when && find_metric(row, "eval_loss");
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
  return list.empty() ? "This adapter was not evaluated.\n" : list;
}

std::string training(const PeftAdapter& adapter, const AdapterInfo& info, const History& run) {
  std::string list;
  const auto add = [&](std::string_view key, const std::string& value) {
    if (!value.empty()) list += fmt::format("- {}: {}\n", key, code(value));
  };
  for (const char* key : {"train_file", "validation_file"}) add(key, last_part(run.option(key)));
  add("validation_split", run.option("validation_split"));
  add("prompt_format", info.prompt_format);
  add("class_names", join(info.class_names));
  add("language", info.language);
  const ModuleSelector& targets = adapter.config.target_modules;
  add("lora_target_modules", targets.pattern + join(targets.names));
  for (const char* key : kListedOptions) add(key, run.option(key));
  return list;
}

std::string usage(const PeftAdapter& adapter, const AdapterInfo& info) {
  std::string arguments = literal(info.model_name_or_path);
  if (!info.model_revision.empty()) arguments += ", revision=" + literal(info.model_revision);
  if (info.num_labels > 0) arguments += fmt::format(", num_labels={}", info.num_labels);
  std::string text = fmt::format(R"(From this folder:

```sh
shardtune predict --adapter_name_or_path . --input_file rows.jsonl
shardtune merge --adapter_name_or_path . --to ../merged
```

```python
from peft import PeftModel
from transformers import {0}

base = {0}.from_pretrained({1})
model = PeftModel.from_pretrained(base, ".")
```
)",
                                 names_of(info).auto_class, arguments);
  if (!info.quantization.empty() && info.quantization != "none") {
    text += fmt::format(
        "\nTraining saw the base quantized as {}. To get the same results in transformers, load it "
        "the same way, or load the merged folder.\n",
        code(info.quantization));
  }
  if (adapter.files.contains(std::string(kChatTemplateFile))) {
    text += fmt::format("\nFormat prompts with the template in `{}`.\n", kChatTemplateFile);
  }
  return text;
}

}  // namespace

std::string model_card(const PeftAdapter& adapter, const History& run, int64_t step) {
  const AdapterInfo info = adapter.info.value_or(AdapterInfo{});
  const std::string base =
      code(is_on_hub(info) ? info.model_name_or_path : last_part(info.model_name_or_path));
  return fmt::format(
      "{}\n# A LoRA adapter for {}\n\nTrained with shardtune for {} step{}. The licences of the "
      "base "
      "model and of the data apply.\n\n## Use\n\n{}\n## Results\n\n{}\n## Training\n\n{}",
      front_matter(info), base, step, step == 1 ? "" : "s", usage(adapter, info),
      results(run, step), training(adapter, info, run));
}

}  // namespace shardtune::report
