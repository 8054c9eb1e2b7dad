#pragma once
// Rounding to FP8 (e4m3).

#include <cuda_fp8.h>

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {

// FP8 runs on Hopper alone. Its kernels are slow to compile, so other cards' code has none.
inline constexpr bool kMayRunFp8 = kCodeVersion >= kAmpere && kCodeVersion <= kHopper;
inline constexpr float kLargestFp8 = 448;

// What values whose largest magnitude is `largest` are divided by, to span FP8's range.
__device__ inline float fp8_scale(float largest) { return fmaxf(largest, 1e-30F) / kLargestFp8; }

// Adapters that outgrow the weights' scale are divided by this, and their thin columns multiplied.
__device__ inline float thin_gain(const Fp8Maxima& maxima) {
  return fmaxf(1, fp8_scale(maxima.of_adapters) / fp8_scale(maxima.of_weights));
}

// The largest magnitude among vectors of 16-bit elements, which order as their bits do.
template <typename T>
class Largest {
 public:
  __device__ void add(const Packed8<T>& x) {
#pragma unroll
    for (const uint32_t word : x.words) pair_ = __vmaxu2(pair_, word & 0x7fff7fffU);
  }
  __device__ float value() const {
    const float2 pair = unpack_pair<T>(pair_);
    return fmaxf(pair.x, pair.y);
  }

 private:
  uint32_t pair_ = 0;
};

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
