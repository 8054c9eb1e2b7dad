#include "options/parse.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <ctime>
#include <map>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "options/foreign/translation.h"

namespace shardtune {
namespace {

// Keys of other tools that say only part of what one of ours does.
constexpr auto kPartialKeys =
    std::to_array<std::string_view>({"load_in_4bit", "load_in_8bit", "bnb_4bit_quant_type", "bf16",
                                     "fp16", "bnb_4bit_compute_dtype", "torch_dtype"});

[[noreturn]] void refuse_unknown(const Setting& setting) {
  std::vector<std::string> known(kPartialKeys.begin(), kPartialKeys.end());
  for (const OptionGroup& group : option_groups()) {
    for (const OptionSpec& spec : group.specs) known.emplace_back(spec.name);
  }
  for (const Synonym& synonym : key_synonyms()) known.emplace_back(synonym.spelling);
  // Among so many long keys, a loose match is more often another trainer's key than a slip.
  const std::optional<std::string> nearest =
      nearest_word(lower_case(setting.key), known, setting.key.size() / 3);
  refuse("{}: unknown key '{}'; {}", setting.origin, setting.key,
         nearest ? fmt::format("did you mean '{}'? If not, remove it", *nearest)
                 : "remove it; --help lists the keys");
}

[[noreturn]] void refuse_conflict(const Setting& first, const Setting& second) {
  refuse("two settings disagree; remove one of them\n  {}\n  {}", first.describe(),
         second.describe());
}

void check_fixed(const FixedSetting& fixed, const Setting& setting) {
  if (fixed.accepted.empty() || setting.is_null()) return;
  if (fixed.accepted == kUnset) refuse("{}: remove it; {}", setting.describe(), fixed.reason);
  const std::vector<std::string> accepted = split_words(fixed.accepted);
  const std::string value = lower_case(join(setting.values));
  const std::optional<bool> truth = parse_boolean(value);
  if (std::ranges::none_of(accepted, [&](const std::string& word) {
        return word == value || (truth && truth == parse_boolean(word));
      })) {
    refuse("{}: only {} is accepted: {}", setting.describe(), accepted.front(), fixed.reason);
  }
}

bool is_date(const std::string& text) {
  std::tm parts{};
  const char* end = strptime(text.c_str(), "%Y-%m-%d", &parts);
  return text.size() == std::strlen("YYYY-MM-DD") && end != nullptr && *end == 0;
}

// Gathers settings into options, and remembers which one set each key.
class Builder {
 public:
  void add(const Setting& setting);
  Options finish(Problems& problems);

 private:
  void assign(std::string_view key, const Setting& value, const Setting& source);
  void assign(std::string_view key, std::string value, const Setting& source);
  std::string value_of(std::string_view key) const {
    return plain_value(*find_option(key), options_);
  }
  const Setting* source_of(std::string_view key) const;
  const Setting* partial(std::string_view key) const;
  const Setting* switched(std::string_view key, bool on) const;
  void resolve_quantization();
  void resolve_dtype();
  void resolve_rivals(Problems& problems);
  void choose(const char* first_key, const char* second_key, bool both_allowed);
  void resolve_best_metric();
  void check_date() const;
  void resolve_intervals();

  Options options_;
  bool replaces_model_ = false;
  std::map<std::string, Setting, std::less<>> sources_;
  std::map<std::string, Setting, std::less<>> partials_;
};

const Setting* Builder::source_of(std::string_view key) const {
  const auto found = sources_.find(key);
  return found == sources_.end() || !options_.given.contains(found->first) ? nullptr
                                                                           : &found->second;
}

const Setting* Builder::partial(std::string_view key) const {
  const auto found = partials_.find(key);
  return found == partials_.end() || found->second.values.empty() ? nullptr : &found->second;
}

const Setting* Builder::switched(std::string_view key, bool on) const {
  const Setting* setting = partial(key);
  if (setting == nullptr || join(setting->values) == "auto") return nullptr;
  const std::optional<bool> value = parse_boolean(join(setting->values));
  if (!value) refuse("{}: expected true or false", setting->describe());
  return *value == on ? setting : nullptr;
}

void Builder::assign(std::string_view key, const Setting& value, const Setting& source) {
  const OptionSpec& spec = *find_option(key);
  const Setting* earlier = source_of(key);
  if (earlier != nullptr && earlier->overrides && !source.overrides) return;
  const bool rivals = earlier != nullptr && earlier->overrides == source.overrides;
  if (rivals && value.values.empty()) return;
  const std::string before = value_text(spec, options_);
  store_value(spec, value, options_);
  if (rivals && value_text(spec, options_) != before) refuse_conflict(*earlier, source);
  if (key == "model_name_or_path" && earlier != nullptr)
    replaces_model_ = value_text(spec, options_) != before;
  sources_.insert_or_assign(std::string(key), source);
  if (source.overrides && !value.values.empty()) options_.flags.emplace(key);
}

void Builder::assign(std::string_view key, std::string value, const Setting& source) {
  Setting derived = source;
  derived.values = {std::move(value)};
  assign(key, derived, source);
}

void Builder::add(const Setting& setting) {
  std::string_view key = setting.key;
  const auto synonym = std::ranges::find(key_synonyms(), key, &Synonym::spelling);
  if (synonym != key_synonyms().end()) key = synonym->key;
  const auto fixed = std::ranges::find_if(
      fixed_settings(), [&](const FixedSetting& row) { return has_word(row.keys, key); });
  const std::string text = join(setting.values);
  const double number = parse_number(text).value_or(NAN);

  if (fixed != fixed_settings().end()) {
    check_fixed(*fixed, setting);
  } else if (!setting.members.empty()) {
    refuse(
        "{} holds nested keys, but options are flat: write each as `key: value` at the start of a "
        "line, or remove it",
        setting.describe());
  } else if (std::ranges::find(kPartialKeys, key) != kPartialKeys.end()) {
    const Setting* earlier = partial(key);
    if (earlier != nullptr && !setting.overrides && earlier->values != setting.values) {
      refuse_conflict(*earlier, setting);
    }
    partials_.insert_or_assign(setting.key, setting);
  } else if (find_option(key) == nullptr) {
    // Other trainers' examples list many keys with no value, which ask for nothing.
    if (!setting.is_null()) refuse_unknown(setting);
  } else if ((key == "max_steps" && number == -1) || (key == "validation_split" && number == 0) ||
             (key == "save_total_limit" && number == 0)) {
    assign(key, "", setting);
  } else if (key == "warmup_steps" && number > 0 && number < 1) {
    assign("warmup_ratio", setting, setting);
  } else if (key == "quantization" && setting.values.empty()) {
    assign(key, "none", setting);
  } else if (setting.key == "assistant_only_loss" && parse_boolean(text) == false) {
    // It is TRL's default, under which TRL trains whole chats but not a completion's prompt.
    log::warn("{} has no effect; to train on the user's turns too, set train_on: all",
              setting.describe());
  } else {
    assign(key, setting, setting);
  }
}

void Builder::resolve_quantization() {
  const auto is_four_bit = [&] { return value_of("quantization").ends_with('4'); };
  const Setting* four = switched("load_in_4bit", true);
  const Setting* not_four = switched("load_in_4bit", false);
  const Setting* eight = switched("load_in_8bit", true);
  // As in transformers, the 4-bit type matters only where 4 bits are used.
  if (const Setting* type = partial("bnb_4bit_quant_type"); type != nullptr) {
    const std::string name = lower_case(join(type->values));
    if (name != "nf4" && name != "fp4") refuse("{}: expected nf4 or fp4", type->describe());
    if (not_four == nullptr && eight == nullptr) assign("quantization", name, *type);
  }
  if (four != nullptr)
    assign("quantization", is_four_bit() ? value_of("quantization") : "nf4", *four);
  if (eight != nullptr) assign("quantization", "int8", *eight);
  if (not_four != nullptr && is_four_bit()) assign("quantization", "none", *not_four);
  const Setting* not_eight = switched("load_in_8bit", false);
  if (not_eight != nullptr && options_.model.quantization == Quantization::Int8)
    assign("quantization", "none", *not_eight);
}

void Builder::resolve_dtype() {
  const Setting* strong = nullptr;
  for (const char* name : {"bf16", "fp16"}) {
    if (const Setting* on = switched(name, true); on != nullptr) {
      assign("dtype", name, *on);
      strong = on;
    }
  }
  for (const char* key : {"bnb_4bit_compute_dtype", "torch_dtype"}) {
    const Setting* weak = partial(key);
    if (weak == nullptr || join(weak->values) == "auto") continue;
    Options alone;
    store_value(*find_option("dtype"), *weak, alone);
    if (strong == nullptr) {
      assign("dtype", *weak, *weak);
    } else if (alone.compute.dtype != options_.compute.dtype) {
      log::info("{} wins over {}: {}", strong->key, key, join(weak->values));
    }
  }
  for (const char* name : {"bf16", "fp16"}) {
    const Setting* off = switched(name, false);
    const Setting* source = source_of("dtype");
    // Beside a compute type, "bf16: false" only turns mixed precision off.
    if (off == nullptr || (source != nullptr && source->key != "dtype")) continue;
    if (value_of("dtype") == name || (source == nullptr && off->key == "bf16"))
      assign("dtype", "fp32", *off);
  }
}

// Of two keys that answer one question in two ways, a flag displaces the file's.
void Builder::choose(const char* first_key, const char* second_key, bool both_allowed) {
  const Setting* first = source_of(first_key);
  const Setting* second = source_of(second_key);
  if (first == nullptr || second == nullptr) return;
  if (first->overrides == second->overrides) {
    if (!both_allowed) refuse_conflict(*first, *second);
    return;
  }
  store_value(*find_option(first->overrides ? second_key : first_key), {}, options_);
}

void Builder::resolve_rivals(Problems& problems) {
  const OptimizerSettings& optimizer = options_.optimizer;
  problems.attempt([&] {
    choose("warmup_steps", "warmup_ratio",
           optimizer.warmup_steps == 0 || optimizer.warmup_ratio == 0);
  });
  problems.attempt([&] {
    if (options_.data.validation_split) choose("validation_file", "validation_split", false);
  });
  // A flag would have no effect if the file's other key stayed.
  const auto overridden = [&](const char* key) {
    return source_of(key) != nullptr && source_of(key)->overrides;
  };
  if (overridden("gradient_accumulation_steps"))
    choose("gradient_accumulation_steps", "global_batch_size", true);
  if (overridden("num_train_epochs")) choose("num_train_epochs", "max_steps", true);
  // A pinned revision belongs to the file's model.
  if (replaces_model_) choose("model_name_or_path", "model_revision", true);
  if (overridden("eval_steps")) choose("eval_steps", "eval_strategy", true);
}

// A key that says how often implies the strategy that it belongs to.
void Builder::resolve_intervals() {
  const auto is_given = [&](const char* key) { return options_.given.contains(key); };
  if (options_.run.eval_steps && !is_given("eval_strategy")) {
    options_.run.eval_strategy = Strategy::Steps;
    options_.given.insert("eval_strategy");
  }
  if (is_given("saves_per_epoch") && !is_given("save_strategy") && !is_given("save_steps")) {
    options_.run.save_strategy = Strategy::Epoch;
  }
}

void Builder::resolve_best_metric() {
  if (options_.run.early_stopping_patience && !options_.given.contains("load_best_model_at_end"))
    options_.run.load_best_model_at_end = true;
  std::string& metric = options_.run.metric_for_best_model;
  if (!options_.given.contains("metric_for_best_model"))
    metric = any_row_of(options_.goal.objective).headline;
  if (!metric.starts_with("eval_")) metric.insert(0, "eval_");
  // TRL's name, which only some objectives report.
  if (metric == "eval_mean_token_accuracy" &&
      std::ranges::count(possible_metrics(any_row_of(options_.goal.objective), {}), metric) == 0)
    metric = "eval_token_accuracy";
}

void Builder::check_date() const {
  if (const Setting* date = source_of("template_date");
      date != nullptr && !is_date(options_.data.template_date)) {
    refuse("{}: expected a date as YYYY-MM-DD", date->describe());
  }
}

Options Builder::finish(Problems& problems) {
  problems.attempt([&] { resolve_quantization(); });
  problems.attempt([&] { resolve_dtype(); });
  resolve_rivals(problems);
  resolve_intervals();
  problems.attempt([&] { check_date(); });
  resolve_best_metric();
  return options_;
}

std::string yaml_of(const OptionGroup& group, const Options& options) {
  std::string yaml;
  for (const OptionSpec& spec : group.specs) {
    if (is_in_use(spec, options))
      yaml += fmt::format("{}: {}\n", spec.name, value_text(spec, options));
  }
  return yaml;
}

}  // namespace

Options make_options(std::vector<Setting> settings, Problems& problems) {
  Builder builder;
  settings = translate_foreign_settings(std::move(settings), problems);
  // The objective comes first, since it says which values its keys may have.
  std::stable_partition(settings.begin(), settings.end(), [](const Setting& setting) {
    return has_word("objective rl stage", setting.key);
  });
  for (const Setting& setting : settings) problems.attempt([&] { builder.add(setting); });
  return builder.finish(problems);
}

std::string options_to_yaml(const Options& options) {
  std::string yaml;
  for (const OptionGroup& group : option_groups()) {
    if (group.name == kCommandGroup) continue;
    yaml += fmt::format("{}# {}\n", yaml.empty() ? "" : "\n", group.title);
    yaml += yaml_of(group, options);
  }
  return yaml;
}

std::string all_options_text(const Options& options) {
  std::string text;
  for (const OptionGroup& group : option_groups()) text += yaml_of(group, options);
  return text;
}

std::vector<std::string> differences_in_result(const Options& before, const Options& now) {
  std::vector<std::string> lines;
  for (const OptionGroup& group : option_groups()) {
    for (const OptionSpec& spec : group.specs) {
      const std::string was = value_text(spec, before);
      const std::string is = value_text(spec, now);
      const bool shapes_samples =
          group.name == kSamplingGroup && any_row_of(now.goal.objective).is_sampled();
      if ((spec.shapes_result || shapes_samples) && is_in_use(spec, now) && was != is)
        lines.push_back(fmt::format("{}: {}, was {}", spec.name, is, was));
    }
  }
  return lines;
}

}  // namespace shardtune
