#include "options/foreign/translation.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "options/table.h"

namespace shardtune {
namespace {

// Sections that only pass their keys on to a library, whose names we read.
void open_sections(Translation& file) {
  for (const char* key : {"bnb_config_kwargs", "model_init_kwargs", "trl"}) {
    const std::optional<Setting> section = file.take(key);
    if (!section) continue;
    if (!section->values.empty()) file.reject(*section, "write each of its keys as one of ours");
    for (const Setting& member : section->members) file.add(member);
  }
}

void translate_quantization(Translation& file) {
  if (const auto bits = file.take("quantization_bit")) {
    if (has_word("4 8", bits->text())) {
      file.set(*bits, fmt::format("load_in_{}bit", bits->text()), "true");
    } else {
      file.reject(*bits, "write quantization: nf4, fp4 or int8");
    }
  }
}

// In the other trainers, LoRA's base is not quantized unless the file says so. A file of ours that
// borrows one of their keys keeps our default.
void imply_plain_base(Translation& file) {
  const std::optional<Setting> method = file.find("adapter use_peft finetuning_type");
  if (!method || !has_word("lora true", lower_case(method->text())) ||
      file.find("quantization quantization_bit load_in_4bit adapter_name_or_path lora_model_dir") ||
      file.is_on(file.find("load_in_8bit"))) {
    return;
  }
  if (file.find("finetuning_type datasets dataset_name dataset_mix* lora_target_linear")) {
    file.take("bnb_4bit_quant_type quantization_type");
    file.set(*method, "quantization", "none");
  } else if (!file.find("bnb_4bit_quant_type load_in_8bit")) {
    log::warn("{} leaves the base quantized, as is the default here; for 16 bits, add {}",
              method->describe(), "quantization: none");
  }
}

// Without the key that turns LoRA on, their files ask for every weight to be trained.
void require_lora(Translation& file) {
  const std::optional<Setting> datasets = file.find("datasets");
  if (datasets && file.find("base_model") && !file.find("adapter")) {
    file.reject(*file.find("base_model"),
                "with no `adapter`, Axolotl trains every weight; add adapter: lora");
  }
}

// LLaMA-Factory's rank is 8 unless it is given, and its alpha twice that. Outside its files
// `lora_rank` stays a misspelling, so that it does not move alpha unasked.
void translate_rank(Translation& file) {
  const std::optional<Setting> sign = file.find("finetuning_type lora_target cutoff_len template");
  if (!sign) return;
  if (const auto rank = file.take("lora_rank")) {
    file.set(*rank, "lora_r", rank->text());
  } else if (file.find("finetuning_type") && !file.find("lora_r r adapter_name_or_path")) {
    file.set(*sign, "lora_r", "8");
  } else {
    return;
  }
  const std::optional<double> rank = parse_number(file.find("lora_r").value_or(*sign).text());
  if (rank > 0 && !file.find("lora_alpha")) {
    file.set(*sign, "lora_alpha", fmt::format("{}", 2 * rank.value_or(0)));
  }
}

void translate_targets(Translation& file) {
  if (const auto targets = file.take("lora_target")) {
    file.set(*targets, "lora_target_modules",
             targets->text() == "all" ? "all-linear" : targets->text());
  }
  // Axolotl adds the listed modules to all the linears.
  if (const auto linear = file.take("lora_target_linear"); file.is_on(linear)) {
    const std::optional<Setting> listed = file.find("lora_target_modules");
    if (listed && listed->overrides && !linear->overrides) return;
    const auto is_outside = [](const std::string& name) {
      return has_word("lm_head embed_tokens", name);
    };
    if (listed && std::ranges::any_of(listed->values, is_outside)) {
      return file.reject(*linear, "remove it, and list every module in lora_target_modules");
    }
    file.take("lora_target_modules");
    file.set(*linear, "lora_target_modules", "all-linear");
  }
}

bool is_loss_type(std::string_view name) {
  return std::ranges::count(find_option("loss_type")->choices, name) > 0;
}

// The stages that say more than `objective` does.
void translate_objective(Translation& file) {
  const std::optional<Setting> stage = file.find("stage rl objective");
  const std::string name = stage ? lower_case(stage->text()) : "";
  const auto replace = [&](const Setting& source, const std::string& objective) {
    file.take("stage rl objective");
    file.set(source, "objective", objective);
  };
  // TRL's names for the one loss that an objective has here.
  if (const auto own = file.find("loss_type");
      own &&
      ((own->text() == name && !is_loss_type(name)) || has_word("nll chunked_nll", own->text()))) {
    file.take("loss_type");
  }
  if (name == "pt") {
    replace(*stage, "sft");
    file.set(*stage, "train_on", "all");
  } else if (name == "ipo") {
    replace(*stage, "dpo");
    file.set(*stage, "loss_type", "ipo");
  }
  // With TRL it is the command that says so.
  if (!stage && file.find("use_peft")) {
    if (const auto sign = file.find("reward_funcs num_generations")) {
      file.reject(*sign, "add objective: grpo, which it is for");
      replace(*sign, "grpo");  // so that the other keys are judged as GRPO's
    } else if (const auto beta = file.find("beta")) {
      file.reject(*beta,
                  "add the objective that it is for: objective: dpo, orpo, simpo, kto or grpo");
    }
  }
  const std::optional<Setting> loss = file.take("pref_loss");
  if (loss && name == "dpo" && has_word("orpo simpo", loss->text())) {
    replace(*loss, loss->text());
  } else if (loss) {
    file.set(*loss, "loss_type", loss->text());
  }
}

// Keys that mean more in TRL's GRPO than in its other trainers.
void translate_grpo(Translation& file) {
  const std::optional<Setting> stage = file.find("stage rl objective");
  if (!stage || lower_case(stage->text()) != "grpo") return;
  for (const auto& [theirs, ours] :
       {std::pair{"max_prompt_length", "max_length"}, {"shuffle_dataset", "shuffle"}}) {
    if (const auto given = file.take(theirs)) file.set(*given, ours, given->text());
  }
  const std::optional<Setting> steps = file.find("steps_per_generation");
  const std::optional<Setting> accumulation = file.find("gradient_accumulation_steps");
  if (steps && steps->text() == (accumulation ? accumulation->text() : "1"))
    file.take("steps_per_generation");
}

void translate_switches(Translation& file) {
  if (const auto evaluates = file.take("do_eval");
      evaluates && !file.is_on(evaluates) &&
      !file.find("eval_strategy evaluation_strategy eval_steps")) {
    file.set(*evaluates, "eval_strategy", "no");
  }
  if (const auto off = file.take("disable_dropout"), dropout = file.find("lora_dropout");
      file.is_on(off) && dropout && parse_number(dropout->text()) > 0) {
    log::warn("{} has no effect; set lora_dropout to 0 for that", off->describe());
  }
  if (const auto inputs = file.take("train_on_inputs train_on_prompt"); file.is_on(inputs)) {
    file.set(*inputs, "train_on", "all");
  }
  if (const auto neat = file.take("neat_packing"); file.is_on(neat)) {
    file.take("packing");
    file.set(*neat, "packing", "true");
  }
  if (const auto cpu = file.take("use_cpu"); file.is_on(cpu)) file.set(*cpu, "device", "cpu");
  if (const auto thinks = file.take("enable_thinking")) {
    file.set(*thinks, "chat_template_kwargs", Json{{"enable_thinking", file.is_on(thinks)}}.dump());
  }
  if (const auto ordered = file.take("disable_shuffling"); file.is_on(ordered)) {
    file.set(*ordered, "shuffle", "false");
  }
  if (const auto off = file.take("disable_gradient_checkpointing"); file.is_on(off)) {
    file.set(*off, "gradient_checkpointing", "false");
  }
}

// Axolotl has a switch for each tracker, and takes a tracker's project for one too.
void translate_trackers(Translation& file) {
  std::vector<std::string> trackers;
  std::optional<Setting> source;
  for (const auto& [tracker, project] : {std::pair{"tensorboard", ""},
                                         {"mlflow", "mlflow_experiment_name"},
                                         {"wandb", "wandb_project"}}) {
    const std::optional<Setting> use = file.take(fmt::format("use_{}", tracker));
    if (use ? !file.is_on(use) : !file.find(project) || file.find("report_to")) continue;
    source = use ? use : file.find(project);
    trackers.emplace_back(tracker);
  }
  if (source) file.set(*source, "report_to", join(trackers, ","));
}

// A count of 0 is Axolotl's way to say never.
void translate_intervals(Translation& file) {
  for (const auto& [count, strategy] :
       {std::pair{"evals_per_epoch", "eval_strategy"}, {"saves_per_epoch", "save_strategy"}}) {
    const std::optional<Setting> given = file.find(count);
    if (!given || given->text() != "0") continue;
    file.take(count);
    if (!file.find(strategy)) file.set(*given, strategy, "no");
  }
}

void translate_special_tokens(Translation& file) {
  const std::optional<Setting> tokens = file.take("special_tokens");
  if (!tokens) return;
  for (const Setting& token : tokens->members) {
    if (has_word("bos_token eos_token unk_token pad_token", token.key)) {
      file.add(token);
    } else {
      file.reject(token, "remove it; the tokenizer's own special tokens are used");
    }
  }
}

// Those that only speed up Axolotl's kernels.
void translate_plugins(Translation& file) {
  const std::optional<Setting> plugins = file.take("plugins");
  if (!plugins) return;
  for (const std::string& plugin : plugins->values) {
    const std::vector<std::string> path = split_words(plugin, '.');
    if (path.size() > 2 && has_word("liger cut_cross_entropy kernels", path[2])) continue;
    file.reject(*plugins, fmt::format("remove {}, since no plugin is run", plugin));
  }
}

}  // namespace

std::optional<Setting> Translation::find(std::string_view keys) const {
  const Setting* winner = nullptr;
  for (const Setting& setting : settings_) {
    if (!has_word(keys, setting.key) || setting.is_null()) continue;
    if (winner == nullptr || setting.overrides || !winner->overrides) winner = &setting;
  }
  return winner == nullptr ? std::nullopt : std::optional(*winner);
}

std::optional<Setting> Translation::take(std::string_view keys) {
  std::optional<Setting> winner = find(keys);
  std::erase_if(settings_, [&](const Setting& setting) { return has_word(keys, setting.key); });
  return winner;
}

bool Translation::is_on(const std::optional<Setting>& setting) {
  if (!setting) return false;
  const std::optional<bool> truth = parse_boolean(setting->text());
  if (!truth) reject(*setting, "expected true or false");
  return truth == true;
}

void Translation::set(const Setting& source, std::string key, std::string value) {
  add({.key = std::move(key),
       .values = {std::move(value)},
       .origin = fmt::format("{} ({})", source.origin, source.key),
       .overrides = source.overrides});
}

void Translation::reject(const Setting& setting, std::string_view advice, std::string_view key) {
  problems_.add(fmt::format("{}: {}", setting.describe(), advice), key);
}

std::vector<Setting> Translation::result() && {
  std::ranges::stable_sort(settings_, {}, &Setting::overrides);
  return std::move(settings_);
}

std::vector<Setting> translate_foreign_settings(std::vector<Setting> settings, Problems& problems) {
  Translation file(std::move(settings), problems);
  // The first few look at keys that later ones take.
  for (const auto rule :
       {open_sections, require_lora, imply_plain_base, translate_quantization, translate_rank,
        translate_targets, translate_template, translate_data, translate_objective, translate_grpo,
        translate_switches, translate_trackers, translate_intervals, translate_special_tokens,
        translate_plugins}) {
    rule(file);
  }
  return std::move(file).result();
}

}  // namespace shardtune
