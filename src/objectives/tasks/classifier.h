#pragma once
// What the tasks with a head of their own share: classes, or with one output a regression.

#include "objectives/objective.h"

namespace shardtune::objectives {

class Classifier : public Objective {
 public:
  using Objective::Objective;

  std::optional<data::Classes> find_classes(const data::Context& context,
                                            const data::Survey& survey) const final;
  void build(const Network& network) const final;
  void count(const MicroBatch& batch, const Results& results, Tally& tally) const final;
  Metrics metrics(const Tally& tally) const final;

 protected:
  int64_t outputs() const { return settings().num_labels.value_or(2); }
  bool is_regression() const { return outputs() == 1; }
  // The prediction and the probabilities that one row of logits gives.
  Json classify(std::span<const float> logits) const;
  std::string name_of(int32_t label) const;

  // Both refuse a row without one.
  static const data::Cell& label_cell(const data::Context& context, const data::Row& row);
  static std::string input_text(const data::Context& context, const data::Row& row);
  static void cut_tokenized(const data::Context& context, data::Encoded& result);
};

// The row of a sequence that a classifier reads.
int64_t pooled_row(std::span<const int32_t> ids, Pooling pooling, std::optional<int32_t> pad_id);

// For a bare encoder: whether the request's rows have a label for each token, or one in all.
Head head_for_labels(const data::Request& request, const ModelFacts& model);

}  // namespace shardtune::objectives
