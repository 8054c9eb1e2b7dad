#include "backend/cpu/vector_math.h"

#include <algorithm>
#include <limits>

namespace shardtune::cpu {
namespace {

// Long sums are taken in runs of this length, and the runs added in double precision.
constexpr int64_t kRun = 1024;

}  // namespace

ST_VECTORIZED void scale_and_add(const float* x, float scale, const float* addend, float* out,
                                 int64_t count) {
  if (addend == nullptr) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) out[i] = scale * x[i];
  } else {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) out[i] = (scale * x[i]) + addend[i];
  }
}

ST_VECTORIZED float dot(const float* x, const float* y, int64_t count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += x[i] * y[i];
  return sum;
}

ST_VECTORIZED float largest(const float* x, int64_t count) {
  float most = -std::numeric_limits<float>::infinity();
#pragma omp simd reduction(max : most)
  for (int64_t i = 0; i < count; ++i) most = x[i] > most ? x[i] : most;
  return most;
}

ST_VECTORIZED float sum_exp(const float* x, float shift, int64_t count) {
  double total = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    const int64_t end = std::min(first + kRun, count);
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = first; i < end; ++i) sum += fast_exp(x[i] - shift);
    total += sum;
  }
  return static_cast<float>(total);
}

ST_VECTORIZED float exponentiate(float* x, float shift, int64_t count) {
  double total = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    const int64_t end = std::min(first + kRun, count);
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = first; i < end; ++i) {
      x[i] = fast_exp(x[i] - shift);
      sum += x[i];
    }
    total += sum;
  }
  return static_cast<float>(total);
}

ST_VECTORIZED float sum_exp_times_exponent(const float* x, float shift, int64_t count) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += (x[i] - shift) * fast_exp(x[i] - shift);
  return static_cast<float>(sum);
}

}  // namespace shardtune::cpu
