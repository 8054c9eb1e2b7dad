// Losses of rows of logits, and their gradients in place.

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/vector_math.h"
#include "backend/cpu/view.h"

namespace shardtune::cpu {
namespace {

// Losses wait on the stack, this many at a time, to be added in order.
constexpr int64_t kRowsPerSum = 1024;

float gradient_factor(const StepState& state) {
  return state.loss_scale * state.inverse_label_count;
}

float cross_entropy(float* logits, int64_t classes, int32_t label, const StepState* state) {
  const float peak = largest(logits, classes);
  const float gap = peak - logits[label];
  if (state == nullptr) return gap + std::log(sum_exp(logits, peak, classes));

  const float sum = exponentiate(logits, peak, classes);
  const float factor = gradient_factor(*state);
  scale_and_add(logits, factor / sum, nullptr, logits, classes);
  logits[label] -= factor;
  return gap + std::log(sum);
}

float squared_error(float& logit, float target, const StepState* state) {
  const float error = logit - target;
  if (state != nullptr) logit = 2 * error * gradient_factor(*state);
  return error * error;
}

float loss_of_row(const LossArgs& args, int64_t row, float* logits) {
  const int64_t classes = args.logits.cols;
  if (args.predictions != nullptr) {
    args.predictions[row] =
        static_cast<int32_t>(std::max_element(logits, logits + classes) - logits);
  }
  const bool labelled = args.labels == nullptr || args.labels[row] != kNoLabel;
  if (args.state != nullptr) {
    std::fill(logits + (labelled ? classes : 0), logits + round_up(classes, 8), 0.0F);
  }
  if (!labelled) return 0;
  if (args.kind == LossKind::SquaredError)
    return squared_error(*logits, args.targets[row], args.state);
  return cross_entropy(logits, classes, args.labels[row], args.state);
}

}  // namespace

void CpuKernels::loss(const LossArgs& args) {
  const View logits = view(args.logits);
  ST_ASSERT(args.labels != nullptr || args.kind == LossKind::SquaredError);
  double total = 0;
  std::array<float, kRowsPerSum> losses;
  for (int64_t first = 0; first < logits.rows; first += kRowsPerSum) {
    const int64_t count = std::min(kRowsPerSum, logits.rows - first);
    parallel_for(count, 4 * logits.cols,
                 [&](int64_t i) { losses[i] = loss_of_row(args, first + i, logits[first + i]); });
    for (int64_t i = 0; i < count; ++i) total += losses[i];
    if (args.row_losses != nullptr) std::copy_n(losses.begin(), count, args.row_losses + first);
  }
  if (args.loss_sum != nullptr) *args.loss_sum = static_cast<float>(*args.loss_sum + total);
}

}  // namespace shardtune::cpu
