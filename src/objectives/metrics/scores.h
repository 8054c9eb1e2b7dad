#pragma once
// Scores of predictions against references, as scikit-learn, SciPy and jiwer give them.
// Both arguments have one length. A score that the data leaves undefined is NaN.

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace shardtune::metrics {

// How often each class was predicted for each label. Ranks add their `counts`.
struct Confusion {
  explicit Confusion(int64_t class_count)
      : classes(class_count), counts(class_count * class_count) {}
  void add(int64_t label, int64_t predicted);

  int64_t classes;
  std::vector<int64_t> counts;  // [label, predicted]
};

// One class against the rest. A score with nothing to divide by is 0.
struct ClassCounts {
  double correct = 0;
  double predicted = 0;
  double labelled = 0;

  double precision() const { return correct / std::max(predicted, 1.0); }
  double recall() const { return correct / std::max(labelled, 1.0); }
  double f1() const { return 2 * correct / std::max(predicted + labelled, 1.0); }
};
std::vector<ClassCounts> counts_by_class(const Confusion& confusion);

double accuracy(const Confusion& confusion);
// The mean F1 of the classes that occur as a label or a prediction.
double macro_f1(std::span<const ClassCounts> classes);
// Matthews' correlation; 0 if either side is constant.
double mcc(const Confusion& confusion);

// Area under the ROC curve. probabilities: [labels.size(), classes]. With more than two classes,
// the mean over the classes that occur of each against the rest.
double auc(std::span<const int32_t> labels, std::span<const float> probabilities, int64_t classes);

double mse(std::span<const float> targets, std::span<const float> predictions);
// Rank correlation; ties share their mean rank.
double spearman(std::span<const float> targets, std::span<const float> predictions);

// Error rates are totals over a whole set, so add these up (over ranks too) before dividing.
struct Edits {
  int64_t edits = 0;
  int64_t reference_length = 0;

  Edits& operator+=(const Edits& other);
  double rate() const;
};

// For WER and CER. Case and punctuation count; white space at either end does not.
Edits word_edits(std::string_view reference, std::string_view prediction);
Edits character_edits(std::string_view reference, std::string_view prediction);

}  // namespace shardtune::metrics
