#pragma once
// What the tasks that predict tokens share: the mean cross-entropy over labels.

#include "objectives/objective.h"

namespace shardtune::objectives {

class LanguageModel : public Objective {
 public:
  using Objective::Objective;

  void build(const Network& network) const final;
  void count(const MicroBatch& batch, const Results& results, Tally& tally) const final;
  Metrics metrics(const Tally& tally) const final;

 protected:
  // Notes a row's label column, which suggests that a classifier was meant.
  void note_unused_label(const data::Context& context, const data::Row& row,
                         data::Encoded& result) const;
};

}  // namespace shardtune::objectives
