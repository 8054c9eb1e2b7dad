#include "objectives/tasks/classifier.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "data/encoding/columns.h"
#include "data/encoding/context.h"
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

// Makes the mean over labels a mean over their weights, as in PyTorch.
constexpr const char* kLabelsPerWeight = "labels_per_weight";
// A larger confusion matrix is of no use to a reader.
constexpr int64_t kMostConfusedClasses = 64;

metrics::Confusion confusion_of(const Tally& tally, int64_t classes) {
  const std::span<const float> truths = tally.list("truths");
  metrics::Confusion confusion(classes);
  for (size_t i = 0; i < truths.size(); ++i) {
    const std::span<const float> logits = tally.list("logits").subspan(i * classes, classes);
    confusion.add(static_cast<int64_t>(truths[i]),
                  std::ranges::max_element(logits) - logits.begin());
  }
  return confusion;
}

}  // namespace

Classifier::Classifier(const Brief& brief) : Objective(brief) {
  for (const std::string& text : settings().class_weights)
    weights_.push_back(static_cast<float>(number_in(text).value_or(1)));
  if (!weights_.empty()) weights_.resize(outputs(), 1);
  for (int32_t id = 0; id < std::ssize(settings().class_names); ++id)
    is_numbered_ = is_numbered_ && name_of(id) == std::to_string(id);
}

void Classifier::settle(const Dataset& dataset, Settings& settings) const {
  std::vector<std::string>& weights = settings.class_weights;
  if (weights.empty()) return;
  if (settings.num_labels == 1)
    refuse("class_weights: a regression has no classes; remove the key");
  const int64_t classes = settings.num_labels.value_or(std::max<int64_t>(std::ssize(weights), 2));
  if (join(weights) != kBalanced) {
    for (const std::string& text : weights) {
      if (const auto weight = static_cast<float>(number_in(text).value_or(0));
          !std::isnormal(weight) || weight < 0)
        refuse("class_weights: {} is no positive number, nor balanced", text);
    }
    if (std::ssize(weights) == classes) return;
    refuse("class_weights has {} number(s), for {} classes", weights.size(), classes);
  }
  if (dataset.empty()) return;

  std::vector<double> counts(classes);
  double labels = 0;
  for (int64_t index = 0; index < dataset.size(); ++index) {
    labels += static_cast<double>(dataset.sizes(index).labels);
    for (const int32_t label : dataset[index].labels) {
      if (label != kIgnoredLabel) ++counts[label];
    }
  }
  weights.clear();
  for (const double count : counts) {
    const double weight = count > 0 ? balancing_weight(count, labels, classes) : 1;
    weights.push_back(fmt::format("{:.6g}", weight));
  }
}

double Classifier::balancing_weight(double count, double labels, int64_t classes) const {
  return labels / (count * static_cast<double>(classes));
}

Constants Classifier::survey(const Examples& examples, const Measure& /*measure*/) const {
  if (weights_.empty()) return {};
  double labels = 0;
  double weight = 0;
  for (int64_t index = 0; index < examples.count; ++index) {
    for (const int32_t label : examples.at(index).labels) {
      if (label == kIgnoredLabel) continue;
      labels += 1;
      weight += weights_[label];
    }
  }
  return {{kLabelsPerWeight, static_cast<float>(labels / weight)}};
}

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
  return labels.decide(context.settings(),
                       /*may_regress=*/!per_token && context.settings().problem_type.empty());
}

void Classifier::build(const Network& network) const {
  const Scope& g = network.scope();
  const auto fill = [by_class = weights_](const MicroBatch& batch, std::span<float> out) {
    const auto factor = batch.columns.find(kLabelsPerWeight);
    if (factor == batch.columns.end()) return;  // Only training reads these.
    std::ranges::transform(batch.labels, out.begin(),
                           [&](int32_t label) { return by_class[label] * factor->second.front(); });
  };
  const HeadOutputs outputs =
      g.head_loss(network.run(), is_regression() ? LossKind::SquaredError : LossKind::CrossEntropy,
                  weights_.empty() ? Value() : g.row_scale_input(Axis::Labels, fill));
  g.result(results::kLosses, outputs.losses);
  g.result(results::kLogits, outputs.logits);
}

void Classifier::count(const MicroBatch& batch, const Results& results, Tally& tally) const {
  if (batch.labels.empty()) return;
  const std::span<const float> losses = results.get<float>(results::kLosses);
  for (size_t i = 0; i < losses.size(); ++i)
    tally.add("loss", losses[i], weight_of(batch.labels[i]));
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
  const metrics::Confusion confusion = confusion_of(tally, outputs());
  std::vector<float> probabilities;
  for (size_t i = 0; i < labels.size(); ++i) {
    std::ranges::copy(softmax(logits.subspan(i * outputs(), outputs())),
                      std::back_inserter(probabilities));
  }
  return {{"loss", loss},
          {"accuracy", metrics::accuracy(confusion)},
          {"f1", metrics::macro_f1(metrics::counts_by_class(confusion))},
          {"mcc", metrics::mcc(confusion)},
          {"auc", metrics::auc(labels, probabilities, outputs())}};
}

Json Classifier::by_class(const Tally& tally) const {
  if (is_regression()) return {};
  const metrics::Confusion confusion = confusion_of(tally, outputs());
  Json all = scores_of(metrics::counts_by_class(confusion));
  if (outputs() > kMostConfusedClasses) return all;
  Json rows;
  for (int64_t label = 0; label < outputs(); ++label)
    rows.push_back(Json::array(std::span(confusion.counts).subspan(label * outputs(), outputs())));
  all.set("confusion", rows);
  return all;
}

Json Classifier::scores_of(const std::vector<metrics::ClassCounts>& classes) const {
  Json scores;
  for (int32_t id = 0; id < std::ssize(classes); ++id) {
    const metrics::ClassCounts& counts = classes[id];
    scores.push_back({{"name", name_of(id)},
                      {"precision", counts.precision()},
                      {"recall", counts.recall()},
                      {"f1", counts.f1()},
                      {"support", Json::whole_if_exact(counts.labelled)}});
  }
  return {{"classes", scores}};
}

Json Classifier::classify(std::span<const float> logits) const {
  const auto best = static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
  return {{"prediction", json_of(best)}, {"probabilities", by_name(softmax(logits))}};
}

Json Classifier::by_name(const std::vector<float>& values) const {
  std::vector<Json::Member> members;
  members.reserve(values.size());
  for (const float value : values)
    members.emplace_back(name_of(static_cast<int32_t>(members.size())), value);
  return Json::object(members);
}

Json Classifier::json_of(int32_t label) const {
  return is_numbered_ ? Json(label) : Json(name_of(label));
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

int64_t pooled_row(std::span<const int32_t> ids, Pooling pooling, std::optional<int32_t> pad_id) {
  int64_t row = pooling == Pooling::FirstToken ? 0 : std::ssize(ids) - 1;
  while (row > 0 && ids[row] == pad_id) --row;
  return row;
}

}  // namespace shardtune::objectives
