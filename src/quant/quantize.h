#pragma once
// Quantizing on load and unpacking, on the host.

#include <array>
#include <cstddef>
#include <cstdint>

#include "quant/packed.h"

namespace shardtune {

enum class Quantization : uint8_t { None, Nf4, Fp4, Int8 };

// The layout that a [rows, cols] matrix takes. `dense` is its element type with None.
// Int8 is Affine with 8 bits, one group a row and every zero at 128.
PackedLayout layout_for(Quantization quantization, bool double_quant, int64_t rows, int64_t cols,
                        DType dense);

// Packs row-major floating-point `values` into packed_bytes(layout) bytes, padding included.
// `layout` comes from layout_for. Codes and scales are those of bitsandbytes' CUDA kernels.
void quantize(const void* values, DType dtype, const PackedLayout& layout, std::byte* packed);

// Writes rows [first_row, first_row + row_count) of any layout as floats, `stride` apart.
// Runs on the calling thread.
void unpack_rows(const PackedMatrix& matrix, int64_t first_row, int64_t row_count, float* out,
                 int64_t stride);

// How Nf4 or Fp4 turns x = w / absmax into a code, for quantizers on any device. With n the number
// of thresholds strictly below x, the code is code_of_rank[n]. FP4 compares |x|, pads its seven
// thresholds with infinity, and sets bit 3 for a negative x.
struct FourBitRule {
  std::array<float, 16> codebook;
  std::array<float, 15> thresholds;
  std::array<uint8_t, 16> code_of_rank;
};
const FourBitRule& four_bit_rule(Format format);

// bitsandbytes' sorted 8-bit maps, for nested scales and 8-bit optimizer moments.
const std::array<float, 256>& signed_dynamic_map();
const std::array<float, 256>& unsigned_dynamic_map();

// The index of the entry of such a map that is nearest to x. A tie goes to the lower one.
ST_HOST_DEVICE inline int nearest_in_map(const float* map, float x) {
  int index = 0;
  for (int step = 128; step > 0; step /= 2) {
    if (x > (map[index + step - 1] + map[index + step]) * 0.5F) index += step;
  }
  return index;
}

}  // namespace shardtune
