#pragma once
// Activation functions and their slopes.

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {

// One instruction each. __expf and __fdividef spend several more on subnormal numbers.
__device__ inline float exponential(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504F));
  return x;
}

__device__ inline float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float sigmoid(float x) { return reciprocal(1.0F + exponential(-x)); }

// f(x) and f'(x).
template <Activation kKind>
__device__ float2 evaluate(float x) {
  if constexpr (kKind == Activation::Silu) {
    const float s = sigmoid(x);
    return {x * s, s + x * s * (1 - s)};
  } else if constexpr (kKind == Activation::Gelu) {
    // Abramowitz and Stegun's 7.1.26 is within 1.5e-7 of erf, and shares its exponential with the
    // derivative. With erff this kernel would be bound by arithmetic.
    const float bell = exponential(-0.5F * x * x);
    const float t = reciprocal(1.0F + 0.23164189F * fabsf(x));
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

// Calls body.operator()<kind>().
template <typename Body>
__device__ __forceinline__ void with_activation(Activation kind, Body body) {
  switch (kind) {
    case Activation::Silu:
      return body.template operator()<Activation::Silu>();
    case Activation::Gelu:
      return body.template operator()<Activation::Gelu>();
    case Activation::GeluTanh:
      return body.template operator()<Activation::GeluTanh>();
    case Activation::Relu:
      return body.template operator()<Activation::Relu>();
    case Activation::Sigmoid:
      return body.template operator()<Activation::Sigmoid>();
    default:
      return body.template operator()<Activation::Tanh>();
  }
}

__device__ __forceinline__ void evaluate8(Activation kind, const Floats8& x, Floats8& value,
                                          Floats8& slope) {
  with_activation(kind, [&]<Activation kKind>() { evaluate_each<kKind>(x, value, slope); });
}

__device__ inline Floats8 operator*(Floats8 a, const Floats8& b) {
#pragma unroll
  for (int i = 0; i < kVector; ++i) a.at[i] *= b.at[i];
  return a;
}

}  // namespace shardtune::cuda
