#pragma once
// Packed matrices that own their bytes.

#include <string_view>
#include <vector>

#include "io/weights/weight_store.h"
#include "quant/quantize.h"
#include "quant/sections.h"

namespace shardtune::test {

struct Packed {
  // It starts as junk, which packing must overwrite.
  explicit Packed(const PackedLayout& layout)
      : layout(layout), bytes(packed_bytes(layout), std::byte{0xff}) {}

  static Packed quantized(const void* values, DType dtype, const PackedLayout& layout) {
    Packed packed(layout);
    quantize(values, dtype, layout, packed.bytes.data());
    return packed;
  }

  static Packed imported(const WeightStore& store, std::string_view module, int64_t rows,
                         int64_t cols) {
    Packed packed(store.packed_layout(module, rows, cols).value_or(PackedLayout{}));
    store.import_packed(module, packed.layout, packed.bytes.data());
    return packed;
  }

  Sections<const std::byte> sections() const { return {layout, bytes.data()}; }

  std::vector<float> unpacked() const {
    std::vector<float> values(layout.rows * layout.cols);
    unpack_rows({layout, bytes.data()}, 0, layout.rows, values.data(), layout.cols);
    return values;
  }

  PackedLayout layout;
  std::vector<std::byte> bytes;
};

}  // namespace shardtune::test
