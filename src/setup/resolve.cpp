#include "setup/resolve.h"

#include <cmath>
#include <limits>

#include "core/error.h"
#include "core/log.h"
#include "core/math.h"
#include "core/text.h"
#include "options/values.h"

namespace shardtune {
namespace {

int64_t global_batch_size_of(const Options& options, int world_size) {
  const double product = static_cast<double>(options.batch.per_device_train_batch_size *
                                             options.batch.gradient_accumulation_steps) *
                         world_size;
  if (!options.batch.global_batch_size && product > std::numeric_limits<int32_t>::max()) {
    refuse(
        "per_device_train_batch_size x gradient_accumulation_steps x ranks is {}, which is too "
        "large",
        product);
  }
  return options.batch.global_batch_size.value_or(std::llround(product));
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
    // A run's config.yaml spells out the defaults of keys that it does not use.
    if (spec.field == nullptr || value_text(spec, options) != value_text(spec, Options()))
      log::warn("{} has no effect on {}", key, row.title());
  }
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

void resolve_evaluation(Options& options) {
  if (!options.data.has_validation()) {
    const bool scheduled =
        options.given.contains("eval_strategy") && options.run.eval_strategy != Strategy::Never;
    if (scheduled || options.run.eval_on_start || options.run.load_best_model_at_end) {
      refuse("{} needs validation data: set validation_file or validation_split",
             scheduled                   ? fmt::format("eval_strategy: {}",
                                                       word_for(kStrategies, options.run.eval_strategy))
             : options.run.eval_on_start ? "eval_on_start"
                                         : "load_best_model_at_end");
    }
    options.run.eval_strategy = Strategy::Never;
  } else if (options.run.eval_strategy == Strategy::Never) {
    if (options.run.load_best_model_at_end)
      refuse("load_best_model_at_end needs evaluations: set eval_strategy to steps or epoch");
    if (!options.run.eval_on_start)
      log::warn("eval_strategy is no, so the validation data goes unused");
  }
  if (options.run.eval_strategy == Strategy::Steps)
    options.run.eval_steps = options.run.eval_steps.value_or(options.run.logging_steps);
  if (options.run.eval_strategy == Strategy::Epoch && options.run.eval_steps)
    log::warn("eval_steps has no effect, since eval_strategy is epoch");
  options.run.greater_is_better =
      options.run.greater_is_better.value_or(is_score(options.run.metric_for_best_model));
}

void carry_over(const Carried& carried, Options& options) {
  if (!carried.model_revision.empty()) options.model.model_revision = carried.model_revision;
  if (options.data.template_date.empty()) options.data.template_date = carried.template_date;
  if (!options.batch.global_batch_size) options.batch.global_batch_size = carried.global_batch_size;
}

void resolve_batches(Options& options, int world_size) {
  const int64_t global = global_batch_size_of(options, world_size);
  const int64_t rounds = ceil_div(global, options.batch.per_device_train_batch_size * world_size);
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
  if (row.head != Head::Vocabulary) resolve_classes(row, model, options.data);
}

}  // namespace shardtune
