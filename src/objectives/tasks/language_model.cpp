#include "objectives/tasks/language_model.h"

#include <cmath>

#include "data/encoding/columns.h"
#include "data/encoding/context.h"
#include "objectives/programs.h"

namespace shardtune::objectives {

void LanguageModel::build(const Network& network) const {
  const Scope& g = network.scope();
  const HeadOutputs outputs = g.head_loss(network.run(), LossKind::CrossEntropy);
  g.result(results::kLosses, outputs.losses);
  g.result(results::kClasses, outputs.classes);
}

void LanguageModel::count(const MicroBatch& batch, const Results& results, Tally& tally) const {
  const auto losses = results.get<float>(results::kLosses);
  const auto classes = results.get<int32_t>(results::kClasses);
  for (size_t i = 0; i < losses.size(); ++i) {
    tally.add("loss", losses[i]);
    tally.add("correct", classes[i] == batch.labels[i] ? 1 : 0);
  }
}

Metrics LanguageModel::metrics(const Tally& tally) const {
  const double loss = tally.figure("loss").mean();
  return {{"loss", loss},
          {"perplexity", std::exp(loss)},
          {"token_accuracy", tally.figure("correct").mean()}};
}

void LanguageModel::note_unused_label(const data::Context& context, const data::Row& row,
                                      data::Encoded& result) const {
  const data::Cell* label = row.filled(data::names_or(context.settings().label_field, {"label"}));
  if (context.predicting() || label == nullptr) return;
  if (label->is_used) return;
  label->is_used = true;  // This note names it.
  result.note(
      data::Fate::Kept,
      fmt::format(
          "found with a label column, which {} does not use (to train a classifier, "
          "set task: sequence_classification; if it tells good answers from bad, objective: kto)",
          this->row().task));
}

}  // namespace shardtune::objectives
