#pragma once
// Rounding to FP8 (e4m3).

#include <cuda_fp8.h>

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {

// What values whose largest magnitude is `largest` are divided by, to span FP8's range.
__device__ inline float fp8_scale(float largest) { return fmaxf(largest, 1e-30F) / 448.0F; }

__device__ inline uint32_t pack_fp8(float a, float b, float c, float d) {
  const uint32_t low = __nv_cvt_float2_to_fp8x2({a, b}, __NV_SATFINITE, __NV_E4M3);
  const uint32_t high = __nv_cvt_float2_to_fp8x2({c, d}, __NV_SATFINITE, __NV_E4M3);
  return low | high << 16;
}

__device__ inline uint2 pack8_fp8(const Floats8& x, float factor) {
  const auto word = [&](int i) {
    return pack_fp8(x.at[i] * factor, x.at[i + 1] * factor, x.at[i + 2] * factor,
                    x.at[i + 3] * factor);
  };
  return {word(0), word(4)};
}

__device__ inline void store_fp8(uint8_t* to, const Floats8& x, float factor) {
  *reinterpret_cast<uint2*>(to) = pack8_fp8(x, factor);
}

}  // namespace shardtune::cuda
