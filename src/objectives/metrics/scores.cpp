// Scores of classifiers and regressors.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "objectives/metrics/scores.h"

namespace shardtune::metrics {
namespace {

struct Margins {
  std::vector<double> labelled;   // by class
  std::vector<double> predicted;  // by class
  double correct = 0;
  double total = 0;
};

Margins margins_of(const Confusion& confusion) {
  const int64_t classes = confusion.classes;
  Margins margins{std::vector<double>(classes), std::vector<double>(classes)};
  for (int64_t i = 0; i < classes * classes; ++i) {
    const auto count = static_cast<double>(confusion.counts[i]);
    margins.labelled[i / classes] += count;
    margins.predicted[i % classes] += count;
    margins.correct += i / classes == i % classes ? count : 0;
    margins.total += count;
  }
  return margins;
}

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double ratio(double part, double whole) { return whole == 0 ? NAN : part / whole; }

// Each value's rank less the mean rank. Ties share theirs, and one NaN makes them all NaN.
std::vector<double> centered_ranks(std::span<const float> values) {
  std::vector<double> ranks(values.size(), NAN);
  if (std::any_of(values.begin(), values.end(), [](float x) { return std::isnan(x); }))
    return ranks;
  std::vector<size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return values[a] < values[b]; });
  for (size_t begin = 0, end = 0; begin < order.size(); begin = end) {
    while (end < order.size() && values[order[end]] == values[order[begin]]) ++end;
    const double rank = (static_cast<double>(begin + end) - static_cast<double>(order.size())) / 2;
    for (size_t i = begin; i < end; ++i) ranks[order[i]] = rank;
  }
  return ranks;
}

// The chance that an example of the class outranks one of another (Mann and Whitney's statistic).
double class_auc(std::span<const int32_t> labels, std::span<const float> probabilities,
                 int64_t classes, int64_t positive) {
  std::vector<float> scores(labels.size());
  for (size_t i = 0; i < labels.size(); ++i) scores[i] = probabilities[i * classes + positive];
  const std::vector<double> ranks = centered_ranks(scores);
  double positives = 0;
  double rank_sum = 0;
  for (size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] != positive) continue;
    positives += 1;
    rank_sum += ranks[i];
  }
  return 0.5 + ratio(rank_sum, positives * (static_cast<double>(labels.size()) - positives));
}

}  // namespace

void Confusion::add(int64_t label, int64_t predicted) {
  ST_ASSERT(label >= 0 && label < classes && predicted >= 0 && predicted < classes);
  ++counts[label * classes + predicted];
}

double accuracy(const Confusion& confusion) {
  const Margins margins = margins_of(confusion);
  return ratio(margins.correct, margins.total);
}

std::vector<ClassCounts> counts_by_class(const Confusion& confusion) {
  const Margins margins = margins_of(confusion);
  std::vector<ClassCounts> classes(confusion.classes);
  for (int64_t i = 0; i < confusion.classes; ++i) {
    classes[i] = {static_cast<double>(confusion.counts[i * confusion.classes + i]),
                  margins.predicted[i], margins.labelled[i]};
  }
  return classes;
}

double macro_f1(std::span<const ClassCounts> classes) {
  double sum = 0;
  double present = 0;
  for (const ClassCounts& counts : classes) {
    sum += counts.f1();
    present += counts.labelled + counts.predicted > 0 ? 1 : 0;
  }
  return ratio(sum, present);
}

double mcc(const Confusion& confusion) {
  const auto [labelled, predicted, correct, total] = margins_of(confusion);
  if (total == 0) return NAN;
  const double spreads =
      (total * total - dot(labelled, labelled)) * (total * total - dot(predicted, predicted));
  return spreads == 0 ? 0 : (correct * total - dot(labelled, predicted)) / std::sqrt(spreads);
}

double auc(std::span<const int32_t> labels, std::span<const float> probabilities, int64_t classes) {
  ST_ASSERT(classes >= 2 && probabilities.size() == labels.size() * classes);
  double sum = 0;
  double present = 0;
  for (int64_t positive = classes == 2 ? 1 : 0; positive < classes; ++positive) {
    if (std::find(labels.begin(), labels.end(), positive) == labels.end()) continue;
    sum += class_auc(labels, probabilities, classes, positive);
    present += 1;
  }
  return ratio(sum, present);
}

double mse(std::span<const float> targets, std::span<const float> predictions) {
  ST_ASSERT(targets.size() == predictions.size());
  double sum = 0;
  for (size_t i = 0; i < targets.size(); ++i) {
    const double error = double{targets[i]} - predictions[i];
    sum += error * error;
  }
  return ratio(sum, static_cast<double>(targets.size()));
}

double spearman(std::span<const float> targets, std::span<const float> predictions) {
  ST_ASSERT(targets.size() == predictions.size());
  const std::vector<double> a = centered_ranks(targets);
  const std::vector<double> b = centered_ranks(predictions);
  return ratio(dot(a, b), std::sqrt(dot(a, a) * dot(b, b)));
}

}  // namespace shardtune::metrics
