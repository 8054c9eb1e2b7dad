// Layers with a state: the short convolution, and the gated delta rule.

#include <algorithm>

#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/vector_math.h"
#include "backend/cpu/view.h"
#include "backend/delta_recurrence.h"

namespace shardtune::cpu {
namespace {

ST_VECTORIZED void add_products(const float* x, const float* y, float* sums, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) sums[i] += x[i] * y[i];
}

ST_VECTORIZED void blend_into(float a, const float* x, float b, float* y, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) y[i] = (a * x[i]) + (b * y[i]);
}

struct Vectors {
  static float dot(const float* x, const float* y, int64_t count) { return cpu::dot(x, y, count); }
  static void blend(float a, const float* x, float b, float* y, int64_t count) {
    blend_into(a, x, b, y, count);
  }
  static void clear(float* x, int64_t count) { std::fill_n(x, count, 0.0F); }
};

void for_each_head(const DeltaArgs& args,
                   const std::function<void(DeltaRecurrence<Vectors>)>& run) {
  const int64_t heads = args.shape.key_heads;
  parallel_for(args.segments * heads, args.q.rows / args.segments * args.shape.head_state(),
               [&](int64_t index) {
                 run({args, index / heads, index % heads});
               });
}

void clear_tail(const DeltaArgs& args, const Matrix& matrix) {
  const int64_t used = args.offsets[args.segments];
  clear(view(matrix).row_range(used, matrix.rows - used));
}

}  // namespace

void CpuKernels::convolve(const ConvolveArgs& args) {
  const View out = view(args.out);
  parallel_for(out.rows, args.width * out.cols, [&](int64_t row) {
    std::fill_n(out[row], out.cols, 0.0F);
    for (int64_t d = 0; d < args.width; ++d) {
      const auto [matrix, from] = args.source(row, d);
      if (matrix != nullptr)
        add_products(view(*matrix)[from], args.taps + d * out.cols, out[row], out.cols);
    }
  });
}

void CpuKernels::delta_rule(const DeltaArgs& args) {
  for_each_head(args, [](DeltaRecurrence<Vectors> head) { head.forward(); });
  clear_tail(args, args.out);
}

void CpuKernels::delta_rule_backward(const DeltaArgs& args, const DeltaGrads& grads) {
  for_each_head(args, [&](DeltaRecurrence<Vectors> head) { head.backward(grads); });
  for (const Matrix& gradient : {grads.dq, grads.dk, grads.dv, grads.da, grads.db})
    clear_tail(args, gradient);
}

}  // namespace shardtune::cpu
