#pragma once
// LoRA's dropout mask, as a pure function that every back end shares. Stored runs resume with it,
// so its bits must not change.

#include <cstdint>

#include "core/math.h"
#include "core/random.h"

namespace shardtune {

struct Dropout {
  float probability = 0;
  uint32_t layer_key = 0;
  // One a row, from the seed, the step, the example and the position in it.
  const uint32_t* row_keys = nullptr;

  ST_HOST_DEVICE bool active() const { return probability > 0; }
  // What a kept element is multiplied by.
  ST_HOST_DEVICE float gain() const { return 1 / (1 - probability); }
  ST_HOST_DEVICE uint32_t threshold() const { return static_cast<uint32_t>(probability * 65536); }
  ST_HOST_DEVICE uint32_t key_of_row(int64_t row) const { return mixed(row_keys[row]); }
  ST_HOST_DEVICE uint32_t mixed(uint32_t row_key) const { return mix32(row_key + layer_key); }

  // Draws for columns 2 * pair (low half) and 2 * pair + 1. One below threshold() is dropped.
  ST_HOST_DEVICE static constexpr uint32_t draws(uint32_t row_key, uint32_t pair) {
    return mix32(row_key ^ (pair * 0x9e3779b9U));
  }
  ST_HOST_DEVICE bool keeps(uint32_t row_key, int64_t column) const {
    const uint32_t both = draws(row_key, static_cast<uint32_t>(column / 2));
    return (column % 2 == 0 ? both & 0xffff : both >> 16) >= threshold();
  }
};

}  // namespace shardtune
