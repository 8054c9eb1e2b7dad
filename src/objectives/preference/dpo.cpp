// Direct preference optimization. An answer's reward is beta times its log-probability ratio to the
// reference model, and the loss widens the margin between the chosen answer's and the rejected
// one's.

#include "objectives/preference/pair_objective.h"

namespace shardtune::objectives {
namespace {

enum class Loss : uint8_t { Sigmoid, Hinge, Ipo, Robust };
const Choices<Loss> kLosses{{"sigmoid", Loss::Sigmoid},
                            {"hinge", Loss::Hinge},
                            {"ipo", Loss::Ipo},
                            {"robust", Loss::Robust}};

const Key kLossType{.name = "loss_type",
                    .meaning = "The loss of a pair's margin.",
                    .by_default = "sigmoid",
                    .choices = words_of(kLosses)};

class Dpo final : public PairObjective {
 public:
  explicit Dpo(const Brief& brief)
      : PairObjective(brief),
        loss_(brief.choice(kLossType, kLosses)),
        beta_(*brief.number(kBeta)),
        smoothing_(*brief.number(kLabelSmoothing)),
        sft_weight_(*brief.number(kSftWeight)) {
    if (smoothing_ > 0 && (loss_ == Loss::Hinge || loss_ == Loss::Ipo)) {
      refuse("label_smoothing does not apply to loss_type: {}; remove it, or use sigmoid or robust",
             word_for(kLosses, loss_));
    }
  }

 private:
  Term preference_loss() const {
    const Term margin = beta_ * (chosen().log_ratio - rejected().log_ratio);
    switch (loss_) {
      case Loss::Hinge:
        return max(1 - margin, 0);
      case Loss::Ipo: {
        const Term gap = chosen().log_ratio / chosen().tokens -
                         rejected().log_ratio / rejected().tokens - 1 / (2 * beta_);
        return gap * gap;
      }
      case Loss::Robust:
        return (smoothing_ * log_sigmoid(-margin) - (1 - smoothing_) * log_sigmoid(margin)) /
               (1 - 2 * smoothing_);
      case Loss::Sigmoid:
        break;
    }
    return smoothed_logistic(margin, smoothing_);
  }

  Figures figures() const override {
    const Answer& c = chosen();
    const Answer& r = rejected();
    Figures all = with_rewards(preference_loss() + sft_weight_ * chosen_nll(), beta_ * c.log_ratio,
                               beta_ * r.log_ratio, c.logp, r.logp);
    const Term tokens = c.tokens + r.tokens;
    all.push_back({"entropy", (c.entropy + r.entropy) / tokens, tokens});
    all.push_back({"mean_token_accuracy", c.correct / c.tokens, c.tokens});
    all.push_back({"logits/chosen", c.mean_logit / c.tokens, c.tokens});
    all.push_back({"logits/rejected", r.mean_logit / r.tokens, r.tokens});
    return all;
  }

  Loss loss_;
  double beta_;
  double smoothing_;
  double sft_weight_;
};

}  // namespace

ObjectiveRow dpo() {
  return {.objective = "dpo",
          .learning_rate = kPreferenceLearningRate,
          .shared_keys = "max_length prompt_format chat_template ref_adapter",
          .keys = {kBeta, kLossType, kLabelSmoothing, kSftWeight},
          .make = kMakerOf<Dpo>};
}

}  // namespace shardtune::objectives
