#include "quant/packed.h"

namespace shardtune {

PackedSections sections_of(const PackedLayout& layout) {
  PackedSections sections;
  const auto append = [&](int64_t bytes) {
    const int64_t start = sections.bytes;
    sections.bytes += round_up(bytes, kSectionAlignment);
    return start;
  };
  if (layout.format == Format::Dense) {
    append(round_up(layout.rows, kDenseRowMultiple) * layout.cols * size_of(layout.dtype));
    return sections;
  }

  append(sizeof(PackedHeader));
  if (layout.format == Format::Affine) {
    const int64_t groups = layout.rows * layout.groups_per_row();
    sections.codes = append(layout.rows * layout.affine_row_bytes());
    sections.scales = append(groups * 4);
    sections.zeros = append(groups * 2);
    sections.group_index = append(layout.has_group_index ? layout.cols * 4 : 0);
  } else {
    const int64_t blocks = ceil_div(layout.rows * layout.cols, layout.group);
    sections.codes = append(ceil_div(layout.rows * layout.cols, 2));
    sections.scales = append(layout.double_quant ? blocks : blocks * 4);
    sections.nested_scales = append(layout.double_quant ? ceil_div(blocks, kNestedBlock) * 4 : 0);
  }
  return sections;
}

}  // namespace shardtune
