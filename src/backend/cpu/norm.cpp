// RMS and layer norms. With mean = 0 for the first:
//   forward   y = n * gain + bias,  n = (x - mean) * r,  r = 1 / sqrt(mean((x - mean)^2) + epsilon)
//   backward  dx = r * (u - mean(u) - n * mean(u * n)),  u = dy * gain; mean(u) only if centred

#include <cmath>

#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/vector_math.h"
#include "backend/cpu/view.h"

namespace shardtune::cpu {
namespace {

struct Moments {
  float mean = 0;
  float r = 0;
};

ST_INLINE Moments moments_of(const Norm& norm, const float* x) {
  const auto width = static_cast<float>(norm.width);
  float sum = 0;
  if (norm.kind == NormKind::Layer) {
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < norm.width; ++i) sum += x[i];
  }
  const float mean = sum / width;
  float squares = 0;
#pragma omp simd reduction(+ : squares)
  for (int64_t i = 0; i < norm.width; ++i) squares += (x[i] - mean) * (x[i] - mean);
  return {mean, 1 / std::sqrt((squares / width) + norm.epsilon)};
}

ST_VECTORIZED void normalize(Norm norm, const float* x, float* out) {
  const Moments m = moments_of(norm, x);
#pragma omp simd
  for (int64_t i = 0; i < norm.width; ++i) out[i] = (x[i] - m.mean) * m.r * norm.gain[i];
  if (norm.bias != nullptr) scale_and_add(norm.bias, 1, out, out, norm.width);
}

ST_VECTORIZED void normalize_backward(Norm norm, const float* x, const float* dy,
                                      const float* addend, float* dx) {
  const Moments m = moments_of(norm, x);
  float sum_u = 0;
  float sum_un = 0;
#pragma omp simd reduction(+ : sum_u, sum_un)
  for (int64_t i = 0; i < norm.width; ++i) {
    sum_u += dy[i] * norm.gain[i];
    sum_un += dy[i] * norm.gain[i] * (x[i] - m.mean) * m.r;
  }
  const auto width = static_cast<float>(norm.width);
  const float mean_u = norm.kind == NormKind::Layer ? sum_u / width : 0;
  const float slope = m.r * sum_un / width;
  if (addend == nullptr) {
#pragma omp simd
    for (int64_t i = 0; i < norm.width; ++i) {
      dx[i] = m.r * ((dy[i] * norm.gain[i]) - mean_u - ((x[i] - m.mean) * slope));
    }
  } else {
#pragma omp simd
    for (int64_t i = 0; i < norm.width; ++i) {
      dx[i] = addend[i] + (m.r * ((dy[i] * norm.gain[i]) - mean_u - ((x[i] - m.mean) * slope)));
    }
  }
}

ST_VECTORIZED void add_gain_grad(Norm norm, const float* x, const float* dy, float* gain_grad) {
  const Moments m = moments_of(norm, x);
#pragma omp simd
  for (int64_t i = 0; i < norm.width; ++i) gain_grad[i] += dy[i] * (x[i] - m.mean) * m.r;
}

}  // namespace

void CpuKernels::norm(const Norm& norm, Matrix x, Matrix out, Fp8Rows rounded) {
  ST_ASSERT(!rounded.values);
  const View from = view(x);
  const View to = view(out);
  parallel_for(x.rows, x.cols, [&](int64_t row) {
    for (int64_t first = 0; first < x.cols; first += norm.width) {
      normalize(norm, from[row] + first, to[row] + first);
    }
  });
}

void CpuKernels::norm_backward(const Norm& norm, Matrix x, Matrix dy, Matrix addend, Matrix dx,
                               Fp8Rows rounded) {
  ST_ASSERT(!rounded.values);
  const View input = view(x);
  const View grad = view(dy);
  const View base = view(addend);
  const View out = view(dx);
  parallel_for(x.rows, 2 * x.cols, [&](int64_t row) {
    for (int64_t first = 0; first < x.cols; first += norm.width) {
      normalize_backward(norm, input[row] + first, grad[row] + first,
                         base.column_range(first, norm.width)[row], out[row] + first);
    }
  });
}

void CpuKernels::norm_weight_backward(const Norm& norm, Matrix x, Matrix dy, float* gain_grad,
                                      float* bias_grad) {
  const View input = view(x);
  const View grad = view(dy);
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t first = 0; first < x.cols; first += norm.width) {
      add_gain_grad(norm, input[row] + first, grad[row] + first, gain_grad);
      if (bias_grad != nullptr)
        scale_and_add(grad[row] + first, 1, bias_grad, bias_grad, norm.width);
    }
  }
}

}  // namespace shardtune::cpu
