#include "objectives/tasks/classifier.h"

#include <algorithm>
#include <cmath>

#include "data/encoding/columns.h"
#include "data/encoding/context.h"
#include "data/load.h"
#include "objectives/metrics/scores.h"
#include "objectives/programs.h"

namespace shardtune::objectives {

using namespace data;

namespace {

std::vector<float> softmax(std::span<const float> logits) {
  const float largest = std::ranges::max(logits);
  std::vector<float> shares;
  float sum = 0;
  for (const float logit : logits) sum += shares.emplace_back(std::exp(logit - largest));
  for (float& share : shares) share /= sum;
  return shares;
}

// A list, or a string of about one label for each residue; the encoder checks the exact count.
bool is_per_token(const Cell& label, std::string_view text) {
  if (is_list(label)) return true;
  const int64_t items = label.is_string() ? std::ssize(items_of(label)) : 0;
  const int64_t residues = std::ssize(text) - std::count_if(text.begin(), text.end(), is_space);
  return items > 1 && residues > 0 && std::abs(items - residues) <= residues / 10;
}

}  // namespace

std::optional<Classes> Classifier::find_classes(const Context& context,
                                                const Survey& survey) const {
  const bool per_token = row().head == Head::Token;
  if (per_token && context.settings().num_labels == 1)
    refuse("num_labels is 1, but {} needs two classes or more", row().task);
  if (auto fixed = classes_from(context.settings())) return fixed;
  LabelSurvey labels;
  const auto add_labels = [&](const Row& row) {
    const Cell* cell = row.filled(context.layout().labels);
    if (cell == nullptr) return true;
    for (const Cell& label : per_token ? items_of(*cell) : std::vector{*cell}) {
      if (label.kind != Cell::Kind::Null) labels.add(label, row);
    }
    return true;
  };
  if (!context.predicting()) survey(add_labels);
  return labels.decide(context.settings(), /*may_regress=*/!per_token);
}

void Classifier::build(const Network& network) const {
  const Scope& g = network.scope();
  const HeadOutputs outputs =
      g.head_loss(network.run(), is_regression() ? LossKind::SquaredError : LossKind::CrossEntropy);
  g.result(results::kLosses, outputs.losses);
  g.result(results::kLogits, outputs.logits);
}

void Classifier::count(const MicroBatch& batch, const Results& results, Tally& tally) const {
  if (batch.labels.empty()) return;
  for (const float loss : results.get<float>(results::kLosses)) tally.add("loss", loss);
  tally.append("logits", results.get<float>(results::kLogits));
  tally.append("truths", is_regression()
                             ? batch.columns.at(kTargets)
                             : std::vector<float>(batch.labels.begin(), batch.labels.end()));
}

Metrics Classifier::metrics(const Tally& tally) const {
  const double loss = tally.figure("loss").mean();
  const std::span<const float> logits = tally.list("logits");
  const std::span<const float> truths = tally.list("truths");
  if (is_regression()) {
    return {{"loss", loss},
            {"mse", metrics::mse(truths, logits)},
            {"spearman", metrics::spearman(truths, logits)}};
  }
  const std::vector<int32_t> labels(truths.begin(), truths.end());
  metrics::Confusion confusion(outputs());
  std::vector<float> probabilities;
  for (size_t i = 0; i < labels.size(); ++i) {
    const std::span<const float> of_row = logits.subspan(i * outputs(), outputs());
    confusion.add(labels[i], std::ranges::max_element(of_row) - of_row.begin());
    std::ranges::copy(softmax(of_row), std::back_inserter(probabilities));
  }
  return {{"loss", loss},
          {"accuracy", metrics::accuracy(confusion)},
          {"f1", metrics::macro_f1(confusion)},
          {"mcc", metrics::mcc(confusion)},
          {"auc", metrics::auc(labels, probabilities, outputs())}};
}

// A class goes by its name, or by its id where the labels were ids.
Json Classifier::classify(std::span<const float> logits) const {
  std::vector<Json::Member> probabilities;
  bool numbered = true;
  for (const float share : softmax(logits)) {
    const auto id = static_cast<int32_t>(probabilities.size());
    probabilities.emplace_back(name_of(id), share);
    numbered = numbered && name_of(id) == std::to_string(id);
  }
  const auto best = static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
  return {{"prediction", numbered ? Json(best) : Json(name_of(best))},
          {"probabilities", Json::object(probabilities)}};
}

std::string Classifier::name_of(int32_t label) const {
  if (label == kIgnoredLabel) return "ignored";
  const std::vector<std::string>& names = settings().class_names;
  return names.empty() ? std::to_string(label) : names[label];
}

const Cell& Classifier::label_cell(const Context& context, const Row& row) {
  return require(row, context.layout().labels,
                 row.origin->is_fasta ? "label_pattern or train_labels_file" : "label_field");
}

std::string Classifier::input_text(const Context& context, const Row& row) {
  const Cell& cell = require(row, context.layout().inputs, "dataset_text_field");
  if (trim(text_of(cell)).empty()) refuse("`{}` is null or empty", cell.name);
  return context.reads_proteins() ? tidy_residues(cell.text) : cell.text;
}

void Classifier::cut_tokenized(const Context& context, Encoded& result) {
  const int64_t limit = context.settings().max_length;
  if (context.must_cut(result.example.ids.size(), limit, "max_length", result)) {
    result.example.ids.resize(limit);
  }
}

int64_t pooled_row(std::span<const int32_t> ids, Pooling pooling, std::optional<int32_t> pad_id) {
  int64_t row = pooling == Pooling::FirstToken ? 0 : std::ssize(ids) - 1;
  while (row > 0 && ids[row] == pad_id) --row;
  return row;
}

Head head_for_labels(const Request& request, const ModelFacts& model) {
  constexpr int kRowsToLookAt = 100;
  const Settings& settings = request.settings;
  const data::Source source =
      settings.train().empty() ? settings.validation() : settings.train().front();
  if (source.files.empty()) return Head::Sequence;

  const ObjectiveRow& whole =
      *std::ranges::find(objective_rows(), Head::Sequence, &ObjectiveRow::head);
  const std::unique_ptr<Objective> reader = whole.make({whole, model, settings});
  Request asked = request;
  asked.encoder = reader.get();
  const Context context(asked, Purpose::Loss);
  int rows = 0;
  int per_token = 0;
  survey_rows(context, source, [&](const Row& row) {
    const Cell* label = row.filled(context.layout().labels);
    if (label == nullptr ? row.filled({"ner_tags", "tags"}) != nullptr
                         : is_per_token(*label, optional_text(row, context.layout().inputs)))
      ++per_token;
    return ++rows < kRowsToLookAt;
  });
  return 2 * per_token > rows ? Head::Token : Head::Sequence;
}

}  // namespace shardtune::objectives
