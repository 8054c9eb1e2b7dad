#pragma once
// The scalar arithmetic of an update, which every back end shares.

#include <cmath>

#include "backend/kernel_args.h"

namespace shardtune {

// Kernels::prepare_update, given the norm of the gradient as it is stored.
ST_HOST_DEVICE inline void decide_update(const PrepareUpdateArgs& args, double scaled_norm) {
  StepState& state = *args.state;
  state.loss_sum = *args.loss_sum;
  *args.loss_sum = 0;
  state.grad_norm = static_cast<float>(scaled_norm / state.loss_scale);
  const bool finite = std::isfinite(state.grad_norm) && std::isfinite(state.loss_sum);
  state.skipped = finite ? 0 : 1;

  // The 1e-6 is that of torch's clip_grad_norm_.
  const float clip =
      args.max_grad_norm > 0 ? fminf(1, args.max_grad_norm / (state.grad_norm + 1e-6F)) : 1;
  state.grad_factor = finite ? clip / state.loss_scale : 0;
  if (finite) ++state.updates;

  if (!args.dynamic_loss_scale) return;
  if (!finite) {
    state.loss_scale /= 2;
    state.steps_since_overflow = 0;
  } else if (++state.steps_since_overflow >= kLossScaleGrowthSteps) {
    state.loss_scale *= 2;
    state.steps_since_overflow = 0;
  }
}

// One step's constants, with the bias corrections worked in.
struct AdamStep {
  float grad_factor;
  float first_rate;
  float beta2;
  float second_rate;
  float step_size;
  float root_correction;
  float epsilon;
  float decay_before;
  float decay_after;

  ST_HOST_DEVICE void apply(float stored_grad, float& first, float& second, float& param) const {
    const float grad = stored_grad * grad_factor;
    first += (grad - first) * first_rate;
    second = second * beta2 + grad * grad * second_rate;
    const float spread = std::sqrt(second) / root_correction + epsilon;
    param = (param * decay_before - step_size * first / spread) * decay_after;
  }
};

ST_HOST_DEVICE inline AdamStep adam_step(const UpdateArgs& args) {
  const StepState& state = *args.state;
  const double updates = state.updates;
  const float decay = 1 - state.learning_rate * args.weight_decay;
  return {
      .grad_factor = state.grad_factor,
      .first_rate = static_cast<float>(1 - args.beta1),
      .beta2 = static_cast<float>(args.beta2),
      .second_rate = static_cast<float>(1 - args.beta2),
      .step_size = static_cast<float>(state.learning_rate / (1 - std::pow(args.beta1, updates))),
      .root_correction = static_cast<float>(std::sqrt(1 - std::pow(args.beta2, updates))),
      .epsilon = args.epsilon,
      .decay_before = args.decay_after_update ? 1 : decay,
      .decay_after = args.decay_after_update ? decay : 1};
}

}  // namespace shardtune
