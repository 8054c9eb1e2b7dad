// Losses of rows of logits, and their gradients in place.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/vector_math.h"
#include "backend/cpu/view.h"

namespace shardtune::cpu {
namespace {

// Losses wait on the stack, this many at a time, to be added in order.
constexpr int64_t kRowsPerSum = 1024;

void describe_row(const float* logits, int64_t classes, bool is_correct, float* details) {
  const float peak = largest(logits, classes);
  const float sum = sum_exp(logits, peak, classes);
  details[kCounted] = 1;
  details[kCorrect] = is_correct ? 1 : 0;
  details[kEntropy] = std::log(sum) - sum_exp_times_exponent(logits, peak, classes) / sum;
  details[kMeanLogit] =
      static_cast<float>(std::reduce(logits, logits + classes, 0.0) / static_cast<double>(classes));
}

int32_t prediction_of(const float* logits, int64_t classes) {
  const float* best = std::max_element(logits, logits + classes);
  const bool has_nan = std::any_of(logits, logits + classes, [](float x) { return std::isnan(x); });
  return has_nan || !std::isfinite(*best) ? kNoPrediction : static_cast<int32_t>(best - logits);
}

ST_VECTORIZED void cap(float* logits, int64_t classes, float limit) {
#pragma omp simd
  for (int64_t i = 0; i < classes; ++i)
    logits[i] = limit - (2 * limit / (fast_exp(2 * logits[i] / limit) + 1));
}

// Turns capped logits into the gradient of those before the cap.
ST_VECTORIZED void differentiate_capped(const LossArgs& args, int64_t row, float log_sum,
                                        float* logits) {
  const int64_t label = args.labels[row];
  const float factor = args.gradient_factor(row);
  const float limit = args.soft_cap / args.temperature;
#pragma omp simd
  for (int64_t i = 0; i < args.logits.cols; ++i) {
    const float share = logits[i] / limit;
    logits[i] = factor * (fast_exp(logits[i] - log_sum) - (i == label ? 1.0F : 0.0F)) *
                (1 - (share * share));
  }
}

float cross_entropy(const LossArgs& args, int64_t row, float* logits) {
  const int64_t classes = args.logits.cols;
  const int32_t label = args.labels[row];
  if (args.details != nullptr) {
    describe_row(logits, classes, prediction_of(logits, classes) == label,
                 args.details + row * kRowDetails);
  }
  const float peak = largest(logits, classes);
  const float gap = peak - logits[label];
  if (!args.differentiates || args.soft_cap > 0) {
    const float log_sum = std::log(sum_exp(logits, peak, classes));
    if (args.differentiates) differentiate_capped(args, row, peak + log_sum, logits);
    return gap + log_sum;
  }
  const float sum = exponentiate(logits, peak, classes);
  const float factor = args.gradient_factor(row);
  scale_and_add(logits, factor / sum, nullptr, logits, classes);
  logits[label] -= factor;
  return gap + std::log(sum);
}

float loss_of_one_logit(const LossArgs& args, int64_t row, float& logit) {
  const bool squared = args.kind == LossKind::SquaredError;
  const float error = squared ? logit - args.targets[row] : logit;
  if (args.differentiates) logit = (squared ? 2 * error : 1) * args.gradient_factor(row);
  return squared ? error * error : error;
}

float loss_of_each_class(const LossArgs& args, int64_t row, float* logits) {
  const int64_t classes = args.logits.cols;
  const float share = 1 / static_cast<float>(classes);
  float sum = 0;
  for (int64_t i = 0; i < classes; ++i) {
    const auto [loss, slope] = binary_loss(logits[i], args.targets[row * classes + i]);
    sum += loss;
    if (args.differentiates) logits[i] = slope * share * args.gradient_factor(row);
  }
  return sum * share;
}

float loss_of_row(const LossArgs& args, int64_t row, float* logits) {
  const int64_t classes = args.logits.cols;
  if (args.soft_cap > 0) cap(logits, classes, args.soft_cap);
  if (args.temperature != 1) scale_and_add(logits, 1 / args.temperature, nullptr, logits, classes);
  if (args.predictions != nullptr) args.predictions[row] = prediction_of(logits, classes);
  if (args.details != nullptr) std::fill_n(args.details + row * kRowDetails, kRowDetails, 0.0F);
  const bool labelled = args.labels == nullptr || args.labels[row] != kNoLabel;
  if (args.differentiates) {
    std::fill(logits + (labelled ? classes : 0), logits + round_up(classes, 8), 0.0F);
  }
  if (!labelled) return 0;
  if (args.kind == LossKind::Binary) return loss_of_each_class(args, row, logits);
  return args.kind == LossKind::CrossEntropy ? cross_entropy(args, row, logits)
                                             : loss_of_one_logit(args, row, *logits);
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
    for (int64_t i = 0; i < count; ++i) total += losses[i] * args.row_factor(first + i);
    if (args.row_losses != nullptr) std::copy_n(losses.begin(), count, args.row_losses + first);
  }
  if (args.loss_sum != nullptr) *args.loss_sum = static_cast<float>(*args.loss_sum + total);
}

}  // namespace shardtune::cpu
