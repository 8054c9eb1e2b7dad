#pragma once
// What the tasks with a head of their own share: classes, or with one output a regression.

#include "objectives/metrics/scores.h"
#include "objectives/objective.h"

namespace shardtune::objectives {

class Classifier : public Objective {
 public:
  explicit Classifier(const Brief& brief);

  std::optional<data::Classes> find_classes(const data::Context& context,
                                            const data::Survey& survey) const override;
  // Checks class_weights, and turns `balanced` into numbers.
  void settle(const data::Dataset& dataset, data::Settings& settings) const final;
  Constants survey(const Examples& examples, const Measure& measure) const override;
  void build(const Network& network) const override;
  void count(const MicroBatch& batch, const Results& results, Tally& tally) const override;
  Metrics metrics(const Tally& tally) const override;
  Json by_class(const Tally& tally) const override;

 protected:
  int64_t outputs() const { return settings().num_labels.value_or(2); }
  bool is_regression() const { return outputs() == 1; }
  float weight_of(int32_t label) const { return weights_.empty() ? 1 : weights_[label]; }
  // For a class that `count` of all `labels` have. This one is scikit-learn's.
  virtual double balancing_weight(double count, double labels, int64_t classes) const;

  // The prediction and the probabilities that one row of logits gives.
  Json classify(std::span<const float> logits) const;
  Json by_name(const std::vector<float>& values) const;
  Json scores_of(const std::vector<metrics::ClassCounts>& classes) const;
  // A class goes by its name, or by its id where the labels were ids.
  Json json_of(int32_t label) const;
  std::string name_of(int32_t label) const;

  // Refuses a row without one.
  static const data::Cell& label_cell(const data::Context& context, const data::Row& row);

 private:
  std::vector<float> weights_;  // empty if all are 1
  bool is_numbered_ = true;
};

// The row of a sequence that a classifier reads.
int64_t pooled_row(std::span<const int32_t> ids, Pooling pooling, std::optional<int32_t> pad_id);

}  // namespace shardtune::objectives
