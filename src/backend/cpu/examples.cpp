// From rows to examples: sums over segments, and a loss over those sums.

#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/view.h"
#include "backend/formula.h"

namespace shardtune::cpu {
namespace {

float weight_of(const SegmentSumArgs& args, int64_t row) {
  return args.weights == nullptr ? 1 : args.weights[row];
}

}  // namespace

void CpuKernels::segment_sum(const SegmentSumArgs& args) {
  const View rows = view(args.rows);
  const View sums = view(args.sums);
  for (int64_t segment = 0; segment < sums.rows; ++segment) {
    for (int64_t col = 0; col < sums.cols; ++col) {
      double sum = 0;
      for (int64_t row = args.offsets[segment]; row < args.offsets[segment + 1]; ++row)
        sum += weight_of(args, row) * rows[row][col];
      sums[segment][col] = static_cast<float>(sum);
    }
  }
}

void CpuKernels::segment_sum_backward(const SegmentSumArgs& args) {
  const View rows = view(args.rows);
  const View sums = view(args.sums);
  clear(rows);
  for (int64_t segment = 0; segment < sums.rows; ++segment) {
    for (int64_t row = args.offsets[segment]; row < args.offsets[segment + 1]; ++row) {
      for (int64_t col = 0; col < sums.cols; ++col)
        rows[row][col] = weight_of(args, row) * sums[segment][col];
    }
  }
}

void CpuKernels::formula(const FormulaArgs& args) {
  formula::Tape tape;
  double total = 0;
  for (int64_t example = 0; example < args.examples(); ++example)
    total += formula::run(args, example, tape);
  if (args.state != nullptr) *args.loss_sum = static_cast<float>(*args.loss_sum + total);
}

}  // namespace shardtune::cpu
