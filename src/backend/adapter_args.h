#pragma once
// The arguments of the kernels for adapters other than LoRA on a linear.

#include "backend/kernel_args.h"

namespace shardtune {

// DoRA brings each column to its magnitude: y = z * magnitude / norm + bias.
struct RescaleArgs {
  const float* magnitudes = nullptr;  // [cols]
  const float* norms = nullptr;       // [cols]
  const float* bias = nullptr;        // [cols], optional
  Matrix in;                          // z, or dy
  Matrix out;                         // y, or dz; may alias `in`. Any width will do, given room.
  // The backward pass finds z from y, which the next op often keeps anyway.
  Matrix y;
  float* magnitude_grad = nullptr;

  // A row of zeros has no direction, so it stays as it is.
  ST_HOST_DEVICE float factor(int64_t col) const {
    return norms[col] > 0 ? magnitudes[col] / norms[col] : 1;
  }
  ST_HOST_DEVICE float shift(int64_t col) const { return bias != nullptr ? bias[col] : 0; }
  // From the column's sum of dy * (y - bias).
  ST_HOST_DEVICE float gradient(int64_t col, float sum) const {
    return magnitudes[col] != 0 ? sum / magnitudes[col] : 0;
  }
};

// LoRA on an embedding: thin = a[id] * row_scale, and out += scale * thin * b^T.
struct EmbedAdapterArgs {
  const int32_t* ids = nullptr;       // [rows]
  const float* row_scales = nullptr;  // [rows], optional
  Adapter adapter;                    // its `a` is [ids, lora_rank]
  Matrix thin;
  Matrix out;
};

// Exchanges column columns[j] of `wide` with column j of `narrow`.
struct SwapColumnsArgs {
  const float* columns = nullptr;  // distinct whole numbers, one for each column of `narrow`
  const float* bias = nullptr;     // [wide.cols], optional: is added to what enters `wide`
  Matrix wide;
  Matrix narrow;
};

}  // namespace shardtune
