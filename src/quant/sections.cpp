#include "quant/sections.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.h"

namespace shardtune {

WritableSections start_packing(const PackedLayout& layout, std::byte* packed) {
  std::memset(packed, 0, packed_bytes(layout));
  return {layout, packed};
}

void finish_packing(const WritableSections& matrix) {
  const PackedLayout& layout = matrix.layout;
  float largest = 0;
  const auto include = [&](float scale, int steps) {
    if (!std::isfinite(scale)) refuse("it holds NaN or infinite values, so it is damaged");
    largest = std::max(largest, std::fabs(scale) * static_cast<float>(steps));
  };
  if (layout.format == Format::Affine) {
    constexpr int kLargestE4m3 = 448;
    const int top_code = (1 << layout.bits) - 1;
    for (int64_t g = 0, groups = layout.rows * layout.groups_per_row(); g < groups; ++g) {
      include(matrix.scales[g], layout.has_float_codes
                                    ? kLargestE4m3
                                    : std::max<int>(matrix.zeros[g], top_code - matrix.zeros[g]));
    }
  } else {
    const int64_t blocks = ceil_div(layout.rows * layout.cols, layout.group);
    for (int64_t block = 0; block < blocks; ++block) include(matrix.block_scale(block), 1);
  }
  matrix.header->max_magnitude = largest;
}

}  // namespace shardtune
