#include "train/health.h"

#include <cmath>

#include "core/error.h"

namespace shardtune {
namespace {

constexpr int64_t kMostBrokenInARow = 10;
// Below this, a gradient of 0 may only mean that there is nothing left to learn.
constexpr double kLeastLoss = 0.01;
// A mean of fewer may be low by chance, and a sound model may well do worse on them later.
constexpr int64_t kTermsOfAFairLoss = 32;
constexpr double kWeightOfLatestLoss = 0.25;

bool is_far_above(double loss, double first) { return first >= 0 && loss > 2 * first + 1; }

}  // namespace

Condition Health::condition_of(const StepResult& result) const {
  if (result.state.skipped != 0 && !is_search_for_scale(result)) return Condition::NotFinite;
  if (result.state.grad_norm == 0 && result.expects_gradient.value_or(result.loss() > kLeastLoss))
    return Condition::Dead;
  if (result.expects_gradient.has_value()) return Condition::Sound;
  return is_far_above(result.loss(), first_loss) ? Condition::Worse : Condition::Sound;
}

bool Health::has_soared() const { return is_far_above(recent_loss, first_loss); }

bool Health::is_sound() const {
  const bool is_worse = has_soared() || is_far_above(latest_loss, first_loss);
  return broken_in_a_row == 0 && !(is_worse && first_terms >= kTermsOfAFairLoss);
}

bool Health::proves_worse(const StepResult& first_again) const {
  // After a resume with another batch size, it is not the same batch.
  return first_terms >= kTermsOfAFairLoss && first_again.terms == first_terms &&
         condition_of(first_again) != Condition::Sound;
}

void Health::record(const StepResult& result, DType dtype) {
  const Condition condition = condition_of(result);
  if (result.step == 1 && condition == Condition::Sound) {
    first_loss = result.loss();
    first_terms = result.terms;
  }
  if (!result.expects_gradient.has_value() && std::isfinite(result.loss())) {
    latest_loss = result.loss();
    recent_loss = std::lerp(recent_loss, latest_loss, result.step == 1 ? 1 : kWeightOfLatestLoss);
  }
  if (condition < Condition::Dead) {
    const bool proves_nothing = result.expects_gradient == false && result.state.grad_norm == 0;
    if (!proves_nothing) broken_in_a_row = 0;
  } else if (++broken_in_a_row >= kMostBrokenInARow) {
    fail("{} steps in a row have not trained the model: {}", broken_in_a_row,
         explain(condition, dtype));
  }
}

bool is_search_for_scale(const StepResult& result) {
  return result.state.skipped != 0 && std::isfinite(result.state.loss_sum) &&
         result.state.loss_scale > 1;
}

std::string explain(Condition condition, DType dtype) {
  const bool may_overflow = condition == Condition::NotFinite && dtype == DType::F16;
  return fmt::format("{}. {}",
                     condition == Condition::Dead ? "there is a loss, but its gradient is exactly 0"
                                                  : "the loss or its gradient is not finite",
                     may_overflow
                         ? "This model may overflow fp16: try dtype: bf16 or fp32"
                         : "If the run has diverged, start again with a lower learning_rate");
}

}  // namespace shardtune
