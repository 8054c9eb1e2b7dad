#pragma once
// What the objectives over a chosen and a rejected answer share.

#include "objectives/preference/formula_objective.h"

namespace shardtune::objectives {

// Keys that several of them bring.
extern const Key kBeta;
extern const Key kLabelSmoothing;
extern const Key kSftWeight;

inline constexpr double kPreferenceLearningRate = 1e-5;

class PairObjective : public FormulaObjective {
 public:
  using FormulaObjective::FormulaObjective;

  int64_t sequences_per_example() const final { return 2; }
  void encode(const data::Context& context, const data::Row& row,
              data::Encoded& result) const override;
  Constants survey(const Examples& examples, const Measure& measure) const final;
  std::string show(const data::Example& example, const Printer& printer) const override;
  Json to_json(const data::Example& example) const override;

 protected:
  // Whether the chosen side has labels on its prompt too.
  virtual bool labels_prompt() const { return false; }

  // The example's share of the mean loss per label, over the global batch's chosen sides.
  Term chosen_nll() const;
  Figure nll_figure() const {
    return {"nll_loss", chosen_.label_loss / chosen_.labels, chosen_.labels};
  }
  // The loss, then the figures that TRL reports of two rewards and two log-probabilities.
  static Figures with_rewards(const Term& loss, const Term& chosen, const Term& rejected,
                              const Term& chosen_logp, const Term& rejected_logp);
  // -log sigmoid(margin), where a share `smoothing` of the labels is taken to be the wrong way
  // round.
  static Term smoothed_logistic(const Term& margin, double smoothing);

  const Answer& chosen() const { return chosen_; }
  const Answer& rejected() const { return rejected_; }

 private:
  Answer chosen_{0};
  Answer rejected_{1};
};

}  // namespace shardtune::objectives
