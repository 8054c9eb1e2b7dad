#include "setup/resolve.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/math.h"
#include "core/text.h"
#include "objectives/sampled/sampled_objective.h"
#include "options/values.h"

namespace shardtune {
namespace {

constexpr int64_t kUsualPrompts = 4;

int64_t global_batch_size_of(const Options& options, int teams) {
  const double product = static_cast<double>(options.batch.per_device_train_batch_size *
                                             options.batch.gradient_accumulation_steps) *
                         teams;
  if (!options.batch.global_batch_size && product > std::numeric_limits<int32_t>::max()) {
    refuse(
        "per_device_train_batch_size x gradient_accumulation_steps x ranks is {}, which is too "
        "large",
        product);
  }
  return options.batch.global_batch_size.value_or(std::llround(product));
}

// Where examples are sampled, a batch holds whole groups of them.
int64_t completions_in_a_batch(const Options& options, int teams) {
  const int64_t group = std::stoll(plain_value(*find_option(kNumGenerations.name), options));
  if (!options.batch.global_batch_size && !options.given.contains("per_device_train_batch_size") &&
      !options.given.contains("gradient_accumulation_steps"))
    return kUsualPrompts * group;
  const int64_t global = global_batch_size_of(options, teams);
  if (global % group != 0) {
    refuse(
        "a step has {} completions, which is no multiple of num_generations ({}); set "
        "global_batch_size to {} or another that is",
        global, group, round_up(global, group));
  }
  return global;
}

// An adapter may have named the objective after its keys were read.
void check_own_keys(const ObjectiveRow& row, Options& options) {
  for (const Key& key : row.keys) {
    const std::string name(key.name);
    if (!options.goal.values.contains(name)) continue;
    store_value(*find_option(name),
                {.key = name, .values = {options.goal.values[name]}, .origin = row.title()},
                options);
  }
}

void fit_length(const Options& options, const char* key, int64_t& length, int64_t limit) {
  if (limit == 0 || length <= limit) return;
  if (options.given.contains(key))
    log::warn("{} is {}, the model's limit, and not {}", key, limit, length);
  length = limit;
}

void warn_of_unused_keys(const ObjectiveRow& row, const Options& options) {
  for (const std::string& key : options.given) {
    const OptionSpec& spec = *find_option(key);
    if (row.uses(key) || !depends_on_objective(key)) continue;
    if (options.flags.contains(key) && names_file(spec, options)) {
      refuse("{} does not use --{}; remove it", row.title(), key);
    }
    // A run's config.yaml spells out the defaults of keys that it does not use.
    if (spec.field == nullptr || value_text(spec, options) != value_text(spec, Options()))
      log::warn("{} has no effect on {}", key, row.title());
  }
}

// Keys that another key's value leaves with nothing to do.
void warn_of_idle_keys(const Options& options) {
  const auto warn_if = [&](bool is_idle, std::string_view keys, std::string_view cause) {
    for (const std::string& key : split_words(keys)) {
      const OptionSpec& spec = *find_option(key);
      if (is_idle && value_text(spec, options) != value_text(spec, Options())) {
        log::warn("{} has no effect, since {}", key, cause);
      }
    }
  };
  const RunSettings& run = options.run;
  warn_if(run.eval_strategy == Strategy::Epoch, "eval_steps", "eval_strategy is epoch");
  warn_if(run.eval_strategy == Strategy::Steps, "evals_per_epoch", "eval_strategy is steps");
  warn_if(run.save_strategy != Strategy::Steps, "save_steps", "save_strategy is not steps");
  warn_if(run.save_strategy != Strategy::Epoch, "saves_per_epoch", "save_strategy is not epoch");
  const bool judges = run.load_best_model_at_end || run.early_stopping_patience;
  const std::string usual = fmt::format("eval_{}", any_row_of(options.goal.objective).headline);
  warn_if(!judges && run.metric_for_best_model != usual, "metric_for_best_model",
          "load_best_model_at_end is off");
  warn_if(std::ranges::count(run.report_to, "tensorboard") == std::ssize(run.report_to),
          "tracker_project", "report_to has neither mlflow nor wandb");
  warn_if(!options.data.validation_split, "data_seed", "there is no validation_split");
  warn_if(options.optimizer.optim == Optim::Sgd, "adam_beta1 adam_beta2 adam_epsilon",
          "optim is sgd");
}

// Flags that this model leaves with nothing to do. A file may be meant for several models.
void warn_of_idle_flags(const ModelFacts& model, const Options& options) {
  const auto warn_if = [&](bool is_idle, const char* key, std::string_view cause) {
    if (is_idle && options.flags.contains(key))
      log::warn("--{} has no effect, since {}", key, cause);
  };
  const Quantization quantization = options.model.quantization;
  warn_if(std::filesystem::is_directory(options.model.model_name_or_path), "model_revision",
          "the model is a folder");
  warn_if(!model.stored_quantization.empty(), "quantization",
          "the model is stored quantized: " + model.stored_quantization);
  warn_if(quantization != Quantization::Nf4 && quantization != Quantization::Fp4, "double_quant",
          "the base is not in 4 bits");
  warn_if(options.batch.max_steps.has_value(), "num_train_epochs", "max_steps is set");
  warn_if(options.command.json, "num_examples", "--json prints every example");
}

void resolve_problem_type(const ObjectiveRow& row, data::Settings& data) {
  if (data.problem_type.empty()) data.problem_type = row.problem_type;
  if (data.problem_type.empty()) return;
  const bool regresses = data.problem_type == data::kRegression;
  if (data.num_labels && regresses != (data.num_labels == 1))
    refuse("problem_type is {}, but num_labels is {}", data.problem_type, *data.num_labels);
  if (regresses) data.num_labels = 1;
}

void resolve_classes(const ObjectiveRow& row, const ModelFacts& model, data::Settings& data) {
  if (row.outputs > 0) {
    if (data.num_labels.value_or(row.outputs) != row.outputs || !data.class_names.empty())
      refuse(
          "{} trains a head with {} output; remove num_labels and class_names, or start from "
          "another adapter",
          row.title(), row.outputs);
    data.num_labels = row.outputs;
    return;
  }
  if (!data.num_labels && data.class_names.empty() && !model.class_names.empty()) {
    data.num_labels = std::ssize(model.class_names);
    if (model.class_names[0] != "LABEL_0" && data.num_labels > 1)
      data.class_names = model.class_names;
  }
  if (data.class_names.empty()) return;
  if (data.num_labels.value_or(std::ssize(data.class_names)) != std::ssize(data.class_names)) {
    refuse("num_labels is {}, but class_names has {}: {}", *data.num_labels,
           data.class_names.size(), join(data.class_names));
  }
  data.num_labels = std::ssize(data.class_names);
}

}  // namespace

void resolve_test_split(Options& options, Rows rows) {
  const RunSettings& run = options.run;
  const bool is_asked_for =
      rows == Rows::Validation ||
      (rows == Rows::Training &&
       (run.eval_on_start || run.load_best_model_at_end || run.early_stopping_patience ||
        (options.given.contains("eval_strategy") && run.eval_strategy != Strategy::Never)));
  if (is_asked_for && !options.data.dataset_name.empty() && !options.data.has_validation())
    options.data.dataset_test_split = "test";
}

void resolve_evaluation(Options& options) {
  if (!options.data.has_validation()) {
    options.run.eval_strategy = Strategy::Never;
  } else if (options.run.eval_strategy == Strategy::Never && !options.run.eval_on_start) {
    log::warn("eval_strategy is no, so the validation data goes unused");
  }
  if (options.run.eval_strategy == Strategy::Steps)
    options.run.eval_steps = options.run.eval_steps.value_or(options.run.logging_steps);
  warn_of_idle_keys(options);
  options.run.greater_is_better =
      options.run.greater_is_better.value_or(is_score(options.run.metric_for_best_model));
}

void carry_over(const Carried& carried, Options& options) {
  if (!carried.model_revision.empty()) options.model.model_revision = carried.model_revision;
  if (!carried.dataset_revision.empty()) options.data.dataset_revision = carried.dataset_revision;
  if (options.data.template_date.empty()) options.data.template_date = carried.template_date;
  if (!options.batch.global_batch_size) options.batch.global_batch_size = carried.global_batch_size;
}

int teams_among(const Options& options, int world_size) {
  const int64_t split = options.memory.sequence_split;
  if (world_size % split != 0) {
    refuse(
        "sequence_split is {}, which does not divide the {} rank(s); start a multiple of {}, or "
        "change it",
        split, world_size, split);
  }
  return static_cast<int>(world_size / split);
}

void fit_split_to_ranks(Options& options, int world_size) {
  int64_t& split = options.memory.sequence_split;
  if (world_size % split == 0 || options.flags.contains("sequence_split")) return;
  const int64_t asked = std::exchange(split, std::gcd(split, world_size));
  log::warn("sequence_split is {}, and not {}, which does not divide the {} rank(s)", split, asked,
            world_size);
}

void resolve_batches(Options& options, int world_size) {
  const int teams = teams_among(options, world_size);
  const int64_t global = any_row_of(options.goal.objective).is_sampled()
                             ? completions_in_a_batch(options, teams)
                             : global_batch_size_of(options, teams);
  const int64_t rounds = ceil_div(global, options.batch.per_device_train_batch_size * teams);
  if (options.given.contains("gradient_accumulation_steps") &&
      rounds != options.batch.gradient_accumulation_steps) {
    log::info("gradient_accumulation_steps is {}, to keep a global batch of {}", rounds, global);
  }
  options.batch.global_batch_size = global;
  options.batch.gradient_accumulation_steps = rounds;
}

void resolve_objective(const ObjectiveRow& row, const ModelFacts& model, const Needs& needs,
                       Options& options) {
  if (needs.use == Use::Training || needs.use == Use::Evaluation) warn_of_unused_keys(row, options);
  if (needs.use == Use::Prediction && !options.data.source_prefix.empty() &&
      !row.uses("source_prefix"))
    log::warn("source_prefix has no effect on {}", row.title());
  if (needs.use == Use::Prediction && row.head == Head::Vocabulary &&
      std::exchange(options.memory.sequence_split, 1) > 1)
    log::warn("sequence_split has no effect on generating");
  warn_of_idle_flags(model, options);
  check_own_keys(row, options);
  if (needs.use == Use::Evaluation && row.uses("reward_funcs"))
    rewards::check(options.goal.rewards);
  options.goal.task = row.task;
  if (!options.given.contains("learning_rate")) options.optimizer.learning_rate = row.learning_rate;
  if (needs.ranks > 0 && options.batch.global_batch_size < row.least_batch_size) {
    refuse(
        "{} needs a global batch of at least {}; raise per_device_train_batch_size or "
        "gradient_accumulation_steps",
        row.title(), row.least_batch_size);
  }
  if (row.source == Source::None) {
    fit_length(options, "max_length", options.data.max_length, model.max_positions);
  } else {
    fit_length(options, "max_target_length", options.data.max_target_length, model.max_positions);
  }
  if (row.uses("problem_type")) resolve_problem_type(row, options.data);
  if (is_classifier(row.head)) resolve_classes(row, model, options.data);
}

void check_best_metric(const Setup& setup, const Needs& needs) {
  const ObjectiveRow& row = setup.objective->row();
  std::vector<std::string> names = possible_metrics(row, setup.options.data.num_labels);
  if (needs.rows != Rows::None && !scores_texts(setup)) {
    for (const auto& score : setup.objective->score_texts({}))
      std::erase(names, "eval_" + score.first);
  }
  if (!is_among(names, setup.options.run.metric_for_best_model)) {
    refuse("metric_for_best_model: {} is not measured by {}, which has {}",
           setup.options.run.metric_for_best_model, row.title(), join(names));
  }
}

}  // namespace shardtune
