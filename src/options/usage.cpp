#include "options/usage.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "data/load.h"
#include "data/readers/files.h"
#include "objectives/metrics/metrics.h"
#include "options/parse.h"
#include "parallel/environment.h"
#include "text/chat.h"

namespace shardtune {
namespace {

// Keys that are easily taken for each other.
constexpr std::array<std::string_view, 3> kAlike = {
    "to output_dir", "adapter_name_or_path checkpoint resume_from_checkpoint",
    "input_file train_file validation_file"};

constexpr auto kWhatToGive = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"model_name_or_path", "a Hugging Face folder or hub name"},
    {"adapter_name_or_path", "an adapter, a run's folder or a checkpoint"},
    {"checkpoint", "a file such as output/checkpoints/step-000500.h5"},
    {"to", "a new folder for the result"},
    {"train_file", "a file, folder or glob"},
    {"input_file", "a file, folder or glob"},
});

class Checker {
 public:
  Checker(const Usage& usage, const Options& options, Problems& problems)
      : usage_(usage), options_(options), problems_(problems) {}

  void check_flags() const {
    for (const std::string& key : options_.flags) {
      if (reads(key)) continue;
      const std::string other = key_to_use_for(key);
      if (names_file(*find_option(key), options_)) {
        problems_.add(fmt::format("`{}` does not use --{}; {}", usage_.command, key,
                                  other.empty() ? "remove it" : "use --" + other));
      } else {
        log::warn("--{} has no effect on `{}`", key, usage_.command);
      }
    }
  }

  void check_needs() const {
    for (const std::string& need : split_words(usage_.needs)) {
      const std::vector<std::string> keys = split_words(need, '|');
      if (std::ranges::any_of(keys, [&](const std::string& key) { return is_set(key); })) continue;
      const auto* what =
          std::ranges::find(kWhatToGive, keys[0], [](auto row) { return row.first; });
      problems_.add(what != kWhatToGive.end()
                        ? fmt::format("{} is not set: give {}", keys[0], what->second)
                        : fmt::format("there are no rows to read: set {}", join(keys, " or ")));
    }
  }

  void check_files() const {
    const auto check = [&](const char* key, const std::string& pattern) {
      if (pattern.empty() || !reads(key)) return;
      const bool takes_clips = std::string_view(key) == "input_file";
      problems_.attempt([&] { data::find_files(pattern, {}, takes_clips); }, key);
    };
    for (const std::string& pattern : options_.data.train_file) check("train_file", pattern);
    for (const char* key :
         {"validation_file", "train_labels_file", "validation_labels_file", "input_file"})
      check(key, plain_value(*find_option(key), options_));
    if (reads("train_weights"))
      problems_.attempt([&] { data::read_weights(options_.data); }, "train_weights");
    for (const char* key :
         {"dataset_config", "dataset_train_split", "dataset_test_split", "dataset_revision"}) {
      const OptionSpec& spec = *find_option(key);
      if (reads(key) && !is_set("dataset_name") &&
          value_text(spec, options_) != value_text(spec, Options()))
        problems_.add(fmt::format("{} is for a hub dataset, and dataset_name is not set", key));
    }
    if (reads("dataset_test_split") && is_set("dataset_test_split") && is_set("validation_file"))
      problems_.add("dataset_test_split and validation_file are both set; keep one");
    for (const auto& [labels, rows] : {std::pair{"train_labels_file", "train_file"},
                                       {"validation_labels_file", "validation_file"}}) {
      if (reads(labels) && is_set(labels) && !is_set(rows)) {
        problems_.add(fmt::format("{} holds the labels of {}, which is not set", labels, rows));
      }
    }
    const std::string chosen = plain_value(*find_option("chat_template"), options_);
    if (!chosen.empty() && reads("chat_template")) {
      problems_.attempt([&] { find_chat_template({}, chosen); }, "chat_template");
    }
  }

  void check_evaluation() const {
    if (!reads("eval_strategy") && !usage_.rehearses) return;
    const auto add = [&](const std::string& message) { problems_.add(message, "eval_strategy"); };
    const std::string strategy = plain_value(*find_option("eval_strategy"), options_);
    const char* judge = is_set("early_stopping_patience") ? "early_stopping_patience"
                        : is_on("load_best_model_at_end") ? "load_best_model_at_end"
                                                          : nullptr;
    if (is_set("validation_file") || is_set("validation_split") || is_set("dataset_name")) {
      if (strategy == "no" && judge != nullptr) {
        add(fmt::format("{} needs evaluations: set eval_strategy to steps or epoch", judge));
      }
      return;
    }
    constexpr std::string_view kCure =
        " needs validation data: set validation_file or validation_split";
    if (options_.given.contains("eval_strategy") && strategy != "no") {
      add(fmt::format("eval_strategy: {}{}", strategy, kCure));
    }
    if (is_on("eval_on_start")) add(fmt::format("eval_on_start{}", kCure));
    if (judge != nullptr) add(fmt::format("{}{}", judge, kCure));
  }

  void check_trackers() const {
    if (!reads("report_to") || std::ranges::count(options_.run.report_to, "mlflow") == 0) return;
    const std::string server = environment_text("MLFLOW_TRACKING_URI");
    if (server.starts_with("http://") || server.starts_with("https://")) return;
    problems_.add(
        "report_to: mlflow needs a server: set MLFLOW_TRACKING_URI to its http or https address");
  }

  void check_rewards() const {
    if (!has_word("train eval", usage_.command) || problems_.concern("reward_funcs") ||
        !is_in_use(*find_option("reward_funcs"), options_))
      return;
    problems_.attempt([&] { rewards::check(options_.goal.rewards); });
  }

  // The model and the labels may narrow the task later.
  void check_metric() const {
    const ObjectiveSettings& goal = options_.goal;
    std::vector<std::string> names;
    for (const ObjectiveRow& row : objective_rows()) {
      if (row.objective != goal.objective) continue;
      for (const std::string& name : possible_metrics(row, {})) {
        if (std::ranges::count(names, name) == 0) names.push_back(name);
      }
    }
    if (is_among(names, options_.run.metric_for_best_model)) return;
    problems_.add(fmt::format("metric_for_best_model: {} is never measured; there are {}",
                              options_.run.metric_for_best_model, join(names)));
  }

  // Binding a device would refuse this a run later. Counting GPUs starts their driver, so it is
  // done only for a command that is to be refused anyway.
  void check_dtype() const {
    if (problems_.empty() || !reads("dtype") || !reads("hang_timeout")) return;
    const DeviceRequest device = options_.compute.device;
    if (device == DeviceRequest::Cpu ||
        (device == DeviceRequest::Auto && count_gpus().count == 0)) {
      problems_.attempt([&] { target_of(Device(), options_.compute.dtype); });
    }
  }

  void check_format() const {
    if (!reads("format")) return;
    const bool is_gguf = options_.command.format == ExportFormat::Gguf;
    if (!is_gguf && (options_.command.to.ends_with(".gguf") ||
                     (reads("gguf_type") && options_.given.contains("gguf_type"))))
      problems_.add("a .gguf file and gguf_type need format: gguf");
    if (is_gguf && reads("dtype") && options_.flags.contains("dtype"))
      log::warn("--dtype has no effect with format: gguf; gguf_type sets the type");
    if (!is_gguf && !reads("dtype") && options_.flags.contains("model_name_or_path"))
      problems_.add("export reads --model_name_or_path only with format: gguf");
  }

  void check_ranks() const {
    if (usage_.command != kTraining.command) return;
    if (!is_set("world_size") && !is_set("simulated_link_gbps")) return;
    problems_.add(
        "world_size and simulated_link_gbps are for plan and bench; to train on N ranks, use "
        "mpirun -np N");
  }

  bool reads(std::string_view key) const {
    // `eval` takes its rows from the training file only to split it.
    if (usage_.command == "eval" && has_word("train_file train_weights train_labels_file", key)) {
      return is_set("validation_split");
    }
    return usage_.reads(key);
  }

 private:
  // Or was meant to be, by a setting that is already among the problems.
  bool is_set(std::string_view key) const {
    const OptionSpec& spec = *find_option(key);
    return !plain_value(spec, options_).empty() ||
           (spec.form == OptionForm::Files && names_file(spec, options_)) || problems_.concern(key);
  }

  bool is_on(std::string_view key) const {
    return plain_value(*find_option(key), options_) == "true";
  }

  std::string key_to_use_for(std::string_view key) const {
    std::vector<std::string> others;
    for (const std::string_view alike : kAlike) {
      if (has_word(alike, key)) others = split_words(alike);
    }
    std::erase_if(others, [&](const std::string& other) { return !reads(other); });
    return join(others, " or --");
  }

  const Usage& usage_;
  const Options& options_;
  Problems& problems_;
};

}  // namespace

bool Usage::reads(std::string_view key) const {
  if (has_word(except, key)) return false;
  return has_word(keys, key) || std::ranges::any_of(option_groups(), [&](const OptionGroup& group) {
           return has_word(keys, group.name) &&
                  std::ranges::count(group.specs, key, &Key::name) > 0;
         });
}

Options options_for(const Usage& usage, std::vector<Setting> settings, Problems problems) {
  // To a command that only reads an adapter, a checkpoint is one.
  if (usage.reads("checkpoint") && usage.reads("adapter_name_or_path")) {
    for (Setting& setting : settings) {
      if (setting.key == "checkpoint") setting.key = "adapter_name_or_path";
    }
  }
  Options options = make_options(std::move(settings), problems);
  const Checker checker(usage, options, problems);
  checker.check_flags();
  checker.check_needs();
  checker.check_files();
  checker.check_evaluation();
  checker.check_trackers();
  checker.check_rewards();
  checker.check_metric();
  checker.check_ranks();
  checker.check_dtype();
  checker.check_format();
  problems.refuse_if_any(
      [&](std::string_view key) { return !usage.rehearses && checker.reads(key); });
  return options;
}

}  // namespace shardtune
