// Simple preference optimization. An answer's reward is beta times its mean log-probability, and
// the chosen one's should lead by gamma. It needs no reference model.

#include "objectives/preference/pair_objective.h"

namespace shardtune::objectives {
namespace {

const Key kGamma{"simpo_gamma", "The margin that the chosen answer's reward should lead by.", "0.5",
                 kNotNegative};

class Simpo final : public PairObjective {
 public:
  explicit Simpo(const Brief& brief)
      : PairObjective(brief),
        beta_(*brief.number(kBeta)),
        gamma_(*brief.number(kGamma)),
        smoothing_(*brief.number(kLabelSmoothing)),
        sft_weight_(*brief.number(kSftWeight)) {}

 private:
  Figures figures() const override {
    const Term& c = chosen().mean_logp;
    const Term& r = rejected().mean_logp;
    const Term loss =
        smoothed_logistic(beta_ * (c - r) - gamma_, smoothing_) + sft_weight_ * chosen_nll();
    Figures all = with_rewards(loss, beta_ * c, beta_ * r, c, r);
    all.push_back(nll_figure());
    return all;
  }

  double beta_;
  double gamma_;
  double smoothing_;
  double sft_weight_;
};

}  // namespace

ObjectiveRow simpo() {
  return {.objective = "simpo",
          .learning_rate = kPreferenceLearningRate,
          .shared_keys = "max_length prompt_format chat_template",
          .keys = {kBeta, kGamma, kLabelSmoothing, kSftWeight},
          .make = kMakerOf<Simpo>};
}

}  // namespace shardtune::objectives
