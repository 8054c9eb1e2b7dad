#pragma once
// Arithmetic that the compiler can turn into vector code, and loops over one row.

#include <bit>
#include <cstdint>

// Compiles a function for several instruction sets. The loader picks the best that the CPU has.
#if defined(__x86_64__) && !defined(__clang__)
#define ST_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define ST_VECTORIZED
#endif
// For what such a function calls, so that it is compiled for the same set.
#define ST_INLINE [[gnu::always_inline]] inline

namespace shardtune::cpu {

// e^x to a few ulps, without branches. Keeps NaN and saturates near the largest float. Gives zero
// under 1e-30, so that later products do not become denormal, which is slow.
ST_INLINE float fast_exp(float x) {
  constexpr float kLowest = -69;
  constexpr float kHighest = 88;
  constexpr float kRounder = 0x1.8p23F;     // Adding it leaves the nearest integer in the low bits.
  constexpr float kLn2High = 0.693359375F;  // Short, so that its multiples are exact.
  constexpr float kLn2Low = -2.12194440e-4F;

  // x = n ln 2 + r
  const float capped = x > kHighest ? kHighest : x;
  const float shifted = (capped * 1.44269504F) + kRounder;
  const float n = shifted - kRounder;
  const float r = capped - (n * kLn2High) - (n * kLn2Low);
  float series = 1.0F / 5040;
  series = (series * r) + (1.0F / 720);
  series = (series * r) + (1.0F / 120);
  series = (series * r) + (1.0F / 24);
  series = (series * r) + (1.0F / 6);
  series = (series * r) + 0.5F;
  series = (series * r) + 1;
  series = (series * r) + 1;
  const auto power = std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
  return x < kLowest ? 0 : series * power;
}

// out = scale * x + addend. The addend may be null, and out may alias either.
void scale_and_add(const float* x, float scale, const float* addend, float* out, int64_t count);
float dot(const float* x, const float* y, int64_t count);
// Minus infinity for no elements.
float largest(const float* x, int64_t count);
// The sum of e^(x - shift). The second form also replaces x by those terms.
float sum_exp(const float* x, float shift, int64_t count);
float exponentiate(float* x, float shift, int64_t count);
// The sum of (x - shift) e^(x - shift).
float sum_exp_times_exponent(const float* x, float shift, int64_t count);

}  // namespace shardtune::cpu
