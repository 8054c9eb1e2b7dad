#include "objectives/table.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "data/request.h"
#include "objectives/objective.h"
#include "objectives/tasks/kind_of_labels.h"

namespace shardtune {

namespace objectives {
// Each is defined in the file of its name.
ObjectiveRow causal_lm(), seq2seq(), speech(), sequence_classification(), multi_label(),
    token_classification(), masked_lm(), dpo(), orpo(), simpo(), kto(), reward(), grpo();
}  // namespace objectives

std::span<const ObjectiveRow> objective_rows() {
  using namespace objectives;
  static const std::vector<ObjectiveRow> kRows = {causal_lm(),   seq2seq(),
                                                  speech(),      sequence_classification(),
                                                  multi_label(), token_classification(),
                                                  masked_lm(),   dpo(),
                                                  orpo(),        simpo(),
                                                  kto(),         reward(),
                                                  grpo()};
  return kRows;
}

namespace {

std::vector<std::string_view> distinct(std::string_view ObjectiveRow::*field) {
  std::vector<std::string_view> names;
  for (const ObjectiveRow& row : objective_rows()) {
    if (std::ranges::count(names, row.*field) == 0) names.push_back(row.*field);
  }
  return names;
}

// The rows of an objective that the model can do.
std::vector<const ObjectiveRow*> rows_for(std::string_view objective, const ModelFacts& model) {
  std::vector<const ObjectiveRow*> rows;
  for (const ObjectiveRow& row : objective_rows()) {
    if (row.objective == objective && row.source == model.source &&
        std::ranges::count(model.heads, row.head) > 0)
      rows.push_back(&row);
  }
  return rows;
}

const ObjectiveRow& named_row(const std::vector<const ObjectiveRow*>& rows,
                              const ObjectiveSettings& settings, const ModelFacts& model) {
  std::vector<std::string> tasks;
  for (const ObjectiveRow* row : rows) {
    // PEFT has no name for speech, and some give it that of seq2seq.
    if (row->task == settings.task || (row->source == Source::Audio && settings.task == "seq2seq"))
      return *row;
    if (row->problem_type.empty()) tasks.emplace_back(row->task);
  }
  if (settings.objective != kSupervised) {
    refuse("task is {}, but the objective {} trains {}; remove task", settings.task,
           settings.objective, join(tasks));
  }
  refuse("task: {} is not one that a {} model has; it has {}", settings.task, model.family,
         join(tasks));
}

const ObjectiveRow& row_for_task(const std::vector<const ObjectiveRow*>& rows,
                                 const ObjectiveSettings& settings, const ModelFacts& model,
                                 const data::Request& request) {
  if (!settings.task.empty()) return named_row(rows, settings, model);
  const Head head = rows.size() == 1                         ? rows[0]->head
                    : !request.settings.problem_type.empty() ? Head::Sequence
                    : model.own_head                         ? *model.own_head
                                     : objectives::head_for_labels(request, model);
  const auto row = std::ranges::find(rows, head, &ObjectiveRow::head);
  if (row == rows.end()) refuse("this {} model has a head that we lack; set task", model.family);
  return **row;
}

}  // namespace

std::unique_ptr<Objective> ObjectiveMaker::operator()(const Brief& brief) const {
  return function(brief);
}

bool ObjectiveRow::uses(std::string_view key) const {
  return std::ranges::count(split_words(shared_keys), key) > 0 ||
         std::ranges::count(keys, key, &Key::name) > 0;
}

std::string ObjectiveRow::title() const {
  return fmt::format("the {} {}", objective == kSupervised ? "task" : "objective", name());
}

std::vector<std::string_view> objective_names() { return distinct(&ObjectiveRow::objective); }
std::vector<std::string_view> task_names() { return distinct(&ObjectiveRow::task); }

bool depends_on_objective(std::string_view key) {
  return std::ranges::any_of(objective_rows(), [&](const auto& row) { return row.uses(key); });
}

const ObjectiveRow& any_row_of(std::string_view objective) {
  const auto row = std::ranges::find(objective_rows(), objective, &ObjectiveRow::objective);
  ST_ASSERT(row != objective_rows().end());
  return *row;
}

const ObjectiveRow& row_named(std::string_view objective, std::string_view task) {
  const auto row = std::ranges::find_if(objective_rows(), [&](const ObjectiveRow& other) {
    return other.objective == objective && other.task == task;
  });
  return row != objective_rows().end() ? *row : any_row_of(objective);
}

std::vector<std::string> possible_metrics(const ObjectiveRow& row, std::optional<int64_t> outputs) {
  std::vector<std::string> names;
  for (const int64_t count : {outputs.value_or(2), outputs.value_or(1)}) {
    const std::unique_ptr<Objective> objective = row.make({row, {}, {.num_labels = count}});
    for (const Metrics& metrics : {objective->metrics({}), objective->score_texts({})}) {
      for (const auto& [name, value] : metrics) {
        if (std::ranges::count(names, "eval_" + name) == 0) names.push_back("eval_" + name);
      }
    }
  }
  return names;
}

const ObjectiveRow& choose_row(const ObjectiveSettings& settings, const ModelFacts& model,
                               const data::Request& request) {
  const std::vector<const ObjectiveRow*> rows = rows_for(settings.objective, model);
  if (rows.empty()) {
    refuse(
        "objective: {} needs a decoder-only language model, and {} is not one; set objective: {}",
        settings.objective, model.family, kSupervised);
  }
  const ObjectiveRow& first = row_for_task(rows, settings, model, request);
  if (!first.uses("problem_type")) return first;
  const std::string type = objectives::problem_type_of(request, model);
  const auto row = std::ranges::find_if(rows, [&](const ObjectiveRow* other) {
    return other->task == first.task && other->problem_type == type;
  });
  return row != rows.end() ? **row : first;
}

const ObjectiveRow& row_to_serve(const ObjectiveRow& row) {
  if (row.head != Head::Vocabulary) return row;
  return *std::ranges::find(objective_rows(), row.task, &ObjectiveRow::task);
}

}  // namespace shardtune
