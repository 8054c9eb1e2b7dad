// Odds ratio preference optimization: supervised training on the chosen side, prompt included, and
// a term that raises its odds over the rejected answer's. It needs no reference model.

#include "objectives/preference/pair_objective.h"

namespace shardtune::objectives {
namespace {

Term log_odds(const Answer& answer) {
  return answer.mean_logp - log_one_minus_exp(answer.mean_logp);
}

class Orpo final : public PairObjective {
 public:
  explicit Orpo(const Brief& brief) : PairObjective(brief), beta_(*brief.number(kBeta)) {}

 private:
  bool labels_prompt() const override { return true; }

  Figures figures() const override {
    const Term& c = chosen().mean_logp;
    const Term& r = rejected().mean_logp;
    const Term odds = log_odds(chosen()) - log_odds(rejected());
    Figures all =
        with_rewards(chosen_nll() - beta_ * log_sigmoid(odds), beta_ * c, beta_ * r, c, r);
    all.push_back(nll_figure());
    all.push_back({"log_odds_ratio", log_sigmoid(odds)});
    all.push_back({"log_odds_chosen", odds});
    return all;
  }

  double beta_;
};

}  // namespace

ObjectiveRow orpo() {
  return {.objective = "orpo",
          .learning_rate = kPreferenceLearningRate,
          .shared_keys = "max_length prompt_format chat_template",
          .keys = {kBeta},
          .make = kMakerOf<Orpo>};
}

}  // namespace shardtune::objectives
