#pragma once
// How a frozen matrix lies in memory. Every stored format is imported into one of these layouts:
// a single run of bytes without pointers, so it can be cut into shards and sent as it is.

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"
#include "core/math.h"

namespace shardtune {

enum class Format : uint8_t {
  // Row-major elements of `dtype`, with zero rows up to a multiple of kDenseRowMultiple.
  Dense,
  // bitsandbytes' codes: element i of the flat matrix is codebook[code i] * scale[i / group], and
  // an even i is a byte's high nibble. Scales are f32, or with double_quant one byte each:
  // scale[b] = scale_map[byte b] * nested_scales[b / kNestedBlock] + scale_offset.
  Nf4,
  Fp4,
  // w[n, k] = scales[n, g] * (code[n, k] - zeros[n, g]), with f32 scales, u16 zeros, and
  // g = group_index[k] or k / group. A row's codes are an LSB-first stream of `bits` bits each.
  Affine,
};

inline constexpr int64_t kDenseRowMultiple = 8;  // Lets a product round an odd vocabulary up.
inline constexpr int64_t kNestedBlock = 256;
inline constexpr int64_t kSectionAlignment = 256;

struct PackedLayout {
  Format format = Format::Dense;
  int64_t rows = 0;          // Output features.
  int64_t cols = 0;          // Input features.
  DType dtype = DType::F32;  // Dense only.
  int64_t group = 0;         // Elements that share a scale.
  int bits = 0;              // Affine only: 2, 3, 4 or 8.
  bool double_quant = false;
  bool has_group_index = false;
  bool has_float_codes = false;  // Affine with 8 bits: a code is an e4m3, and the zeros are 0.

  ST_HOST_DEVICE int64_t groups_per_row() const { return ceil_div(cols, group); }
  ST_HOST_DEVICE int64_t affine_row_bytes() const { return round_up(ceil_div(cols * bits, 8), 16); }
  bool operator==(const PackedLayout&) const = default;
};

// Leads every layout but Dense.
struct PackedHeader {
  float max_magnitude;  // No element is larger.
  float scale_offset;
  float codebook[16];
  float scale_map[256];
};

// Byte offsets from the start of a packed matrix. A section that a layout lacks is empty.
struct PackedSections {
  int64_t codes = 0;  // Dense elements too.
  int64_t scales = 0;
  int64_t nested_scales = 0;
  int64_t zeros = 0;
  int64_t group_index = 0;  // i32 [cols]
  int64_t bytes = 0;        // The whole, a multiple of kSectionAlignment.
};

PackedSections sections_of(const PackedLayout& layout);
inline int64_t packed_bytes(const PackedLayout& layout) { return sections_of(layout).bytes; }

// A view of a packed matrix, in host or device memory.
struct PackedMatrix {
  PackedLayout layout;
  const std::byte* data = nullptr;
};

}  // namespace shardtune
