#pragma once
// Counter-based random numbers: each is a pure function of a key and an index, so any rank,
// thread or rerun draws the same one. Stored runs depend on these exact bits.

#include <cmath>
#include <cstdint>

#include "core/math.h"

namespace shardtune {

// A bijection in which each input bit affects every output bit (SplitMix64's finalizer).
ST_HOST_DEVICE constexpr uint64_t mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

ST_HOST_DEVICE constexpr uint32_t mix32(uint32_t x) {
  x = (x ^ (x >> 16)) * 0x7feb352dU;
  x = (x ^ (x >> 15)) * 0x846ca68bU;
  return x ^ (x >> 16);
}

// The `index`th number of the stream `key`. It also serves as the key of a sub-stream.
ST_HOST_DEVICE constexpr uint64_t random_bits(uint64_t key, uint64_t index) {
  return mix64(mix64(key + 0x9e3779b97f4a7c15ULL) + index * 0x9e3779b97f4a7c15ULL);
}

// Uniform on [0, 1).
ST_HOST_DEVICE constexpr float random_uniform(uint64_t key, uint64_t index) {
  return static_cast<float>(random_bits(key, index) >> 40) * 0x1p-24F;
}

// Standard normal, by Box and Muller's method.
ST_HOST_DEVICE inline float random_normal(uint64_t key, uint64_t index) {
  const uint64_t bits = random_bits(key, index);
  const float radius = static_cast<float>((bits >> 40) + 1) * 0x1p-24F;
  const float turn = static_cast<float>(bits & 0xffffff) * 0x1p-24F;
  return sqrtf(-2.0F * logf(radius)) * cosf(6.2831853F * turn);
}

}  // namespace shardtune
