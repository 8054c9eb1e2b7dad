#pragma once
// Activation functions and their slopes.

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {

__device__ inline float sigmoid(float x) {
  return __fdividef(1.0F, 1.0F + __expf(fminf(-x, 80.0F)));
}

// f(x) and f'(x).
template <Activation kKind>
__device__ float2 evaluate(float x) {
  if constexpr (kKind == Activation::Silu) {
    const float s = sigmoid(x);
    return {x * s, s + x * s * (1 - s)};
  } else if constexpr (kKind == Activation::Gelu) {
    // Abramowitz and Stegun's 7.1.26 is within 1.5e-7 of erf, and shares its exponential with the
    // derivative. With erff this kernel would be bound by arithmetic.
    const float bell = __expf(-0.5F * x * x);
    const float t = __fdividef(1.0F, 1.0F + 0.23164189F * fabsf(x));
    const float tail =
        bell * t *
        (0.127414796F +
         t * (-0.142248368F + t * (0.710706871F + t * (-0.726576014F + t * 0.530702715F))));
    const float below = x < 0 ? tail : 1 - tail;
    return {x * below, below + x * bell * 0.39894228F};
  } else if constexpr (kKind == Activation::GeluTanh) {
    constexpr float kLinear = 1.5957691F;  // 2 sqrt(2 / pi)
    constexpr float kCubic = kLinear * 0.044715F;
    const float s = sigmoid(x * (kLinear + kCubic * x * x));
    return {x * s, s + x * s * (1 - s) * (kLinear + 3 * kCubic * x * x)};
  } else if constexpr (kKind == Activation::Relu) {
    return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
  } else if constexpr (kKind == Activation::Sigmoid) {
    const float s = sigmoid(x);
    return {s, s * (1 - s)};
  } else {
    const float y = tanhf(x);
    return {y, 1 - y * y};
  }
}

template <Activation kKind>
__device__ void evaluate_each(const Floats8& x, Floats8& value, Floats8& slope) {
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    const float2 both = evaluate<kKind>(x.at[i]);
    value.at[i] = both.x;
    slope.at[i] = both.y;
  }
}

__device__ __forceinline__ void evaluate8(Activation kind, const Floats8& x, Floats8& value,
                                          Floats8& slope) {
  switch (kind) {
    case Activation::Silu:
      return evaluate_each<Activation::Silu>(x, value, slope);
    case Activation::Gelu:
      return evaluate_each<Activation::Gelu>(x, value, slope);
    case Activation::GeluTanh:
      return evaluate_each<Activation::GeluTanh>(x, value, slope);
    case Activation::Relu:
      return evaluate_each<Activation::Relu>(x, value, slope);
    case Activation::Sigmoid:
      return evaluate_each<Activation::Sigmoid>(x, value, slope);
    default:
      return evaluate_each<Activation::Tanh>(x, value, slope);
  }
}

__device__ inline Floats8 operator*(Floats8 a, const Floats8& b) {
#pragma unroll
  for (int i = 0; i < kVector; ++i) a.at[i] *= b.at[i];
  return a;
}

}  // namespace shardtune::cuda
