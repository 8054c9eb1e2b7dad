#pragma once
// The table of objectives. The options `objective` and `task` pick a row, and code outside this
// folder asks the row or its Objective what it needs, never which one it is.

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/key.h"
#include "data/settings.h"
#include "models/facts.h"
#include "rewards/settings.h"

namespace shardtune {

namespace data {
struct Request;
}
class Objective;
struct Brief;

inline constexpr std::string_view kSupervised = "sft";
inline constexpr std::string_view kNoReference = "none";
inline constexpr double kUsualTemperature = 1;  // of samples that are learned from

struct ObjectiveSettings {
  std::string objective{kSupervised};
  std::string task;
  std::string ref_adapter;
  std::map<std::string, std::string> values;  // of the rows' own keys, where they were given
  rewards::Settings rewards;
};

// What transformers and the hub call a task's parts, for the model card.
struct HubNames {
  std::string_view pipeline = "text-generation";
  std::string_view model_class = "AutoModelForCausalLM";
  std::string_view head = "lm_head";  // any of its names; a classifier's is in modules_to_save
  std::string_view processor_class;   // if a tokenizer is not enough
  std::string_view set_up;            // Python that ends the example
  std::string_view for_added_tokens;  // Python that readies `base` for them; {} is its new size
};

// What a row knows of its objective's class; see kMakerOf.
struct ObjectiveMaker {
  std::unique_ptr<Objective> (*function)(const Brief&) = nullptr;
  bool is_sampled = false;

  std::unique_ptr<Objective> operator()(const Brief& brief) const;
};

struct ObjectiveRow {
  std::string_view objective = kSupervised;
  std::string_view task = "causal_lm";
  std::string_view problem_type;  // where a task has several rows; the first has none
  std::string_view peft_task_type = "CAUSAL_LM";
  HubNames hub;
  // What the model must have.
  Head head = Head::Vocabulary;
  Source source = Source::None;
  int64_t outputs = 0;  // of a classifier's head, where the data does not decide
  double learning_rate = 2e-4;
  std::string_view headline = "loss";  // the metric that shows whether a run is learning
  int64_t least_batch_size = 1;
  // The keys that only some rows use, separated by spaces; and the keys that it brings itself.
  std::string_view shared_keys;
  std::vector<Key> keys;
  ObjectiveMaker make;

  bool uses(std::string_view key) const;
  // Whether it learns from the model's own samples.
  bool is_sampled() const { return make.is_sampled; }
  // Otherwise the objective has one task, whatever an adapter that it starts from was trained for.
  bool is_one_of_several_tasks() const { return objective == kSupervised; }
  std::string_view name() const { return objective == kSupervised ? task : objective; }
  // "the task seq2seq", "the objective dpo".
  std::string title() const;
};

std::span<const ObjectiveRow> objective_rows();
std::vector<std::string_view> objective_names();
std::vector<std::string_view> task_names();

// Whether `key` is one that only some rows use.
bool depends_on_objective(std::string_view key);
// The rows of one objective share their keys, so any of them will do where the task is not known.
const ObjectiveRow& any_row_of(std::string_view objective);
// The row that trained an adapter, by the names that it records.
const ObjectiveRow& row_named(std::string_view objective, std::string_view task);

// The names that evaluation may give, as "eval_loss". Until it is known how many outputs a
// classifier has, those of regression are among them.
std::vector<std::string> possible_metrics(const ObjectiveRow& row, std::optional<int64_t> outputs);

// Refuses a row that the model cannot do. Where neither the settings nor the model name a task, the
// labels of the request's rows decide; it needs no encoder.
const ObjectiveRow& choose_row(const ObjectiveSettings& settings, const ModelFacts& model,
                               const data::Request& request);
// The row that predicts with what `row` has trained.
const ObjectiveRow& row_to_serve(const ObjectiveRow& row);

}  // namespace shardtune
