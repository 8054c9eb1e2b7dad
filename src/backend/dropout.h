#pragma once
// LoRA's dropout mask, as a pure function that every back end shares.

#include <cstdint>

#include "core/math.h"
#include "core/random.h"

namespace shardtune {

struct Dropout {
  static constexpr uint32_t kLargestDraw = 0x7fff;

  float probability = 0;
  uint32_t layer_key = 0;
  // One a row, from the seed, the step, the example and the position in it.
  const uint32_t* row_keys = nullptr;

  ST_HOST_DEVICE bool active() const { return probability > 0; }
  // What a kept element is multiplied by.
  ST_HOST_DEVICE float gain() const { return 1 / (1 - probability); }
  ST_HOST_DEVICE uint32_t threshold() const {
    return static_cast<uint32_t>(probability * (kLargestDraw + 1));
  }
  ST_HOST_DEVICE uint32_t key_of_row(int64_t row) const { return mixed(row_keys[row]); }
  ST_HOST_DEVICE uint32_t mixed(uint32_t row_key) const { return mix32(row_key + layer_key); }
  // Odd and large, so that every bit of a row's key reaches both halves of their product.
  ST_HOST_DEVICE static uint32_t key_of_pair(uint32_t pair) { return mix32(~pair) | 0x80000001U; }

  // Draws for a pair of columns, in the low and the high half. One below threshold() is dropped.
  // Both keys are well mixed already, so one multiplication is all that an element costs.
  ST_HOST_DEVICE static uint32_t draws(uint32_t row_key, uint32_t pair_key) {
    const uint64_t product = uint64_t{row_key} * pair_key;
    return static_cast<uint32_t>(product ^ (product >> 32)) & (kLargestDraw * 0x10001U);
  }
  ST_HOST_DEVICE bool keeps(uint32_t row_key, int64_t column) const {
    const uint32_t both = draws(row_key, key_of_pair(static_cast<uint32_t>(column / 2)));
    return (column % 2 == 0 ? both & 0xffff : both >> 16) >= threshold();
  }
};

}  // namespace shardtune
