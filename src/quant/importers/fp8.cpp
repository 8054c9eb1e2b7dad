// FP8 weights: w[n, k] = weight[n, k] * scale[n / block rows, k / block columns], with e4m3 codes.
// The scales multiply even where they are called inverse. Each row gets its own copy of them.

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/shape.h"
#include "quant/importer.h"

namespace shardtune {
namespace {

class Fp8Blocks final : public Importer {
 public:
  explicit Fp8Blocks(const Fp8Settings& settings) : settings_(settings) {}

  PackedLayout layout(int64_t rows, int64_t cols) const override {
    PackedLayout layout = affine_layout(rows, cols, 8, settings_.block_cols);
    layout.has_float_codes = true;
    return layout;
  }

  PackedLayout check(const ModuleTensors& tensors, int64_t rows, int64_t cols) const override {
    const PackedLayout stored = layout(rows, cols);
    tensors.require("weight", DType::E4M3, {rows, cols});
    const std::vector<int64_t> grid = {ceil_div(rows, block_rows(stored)), stored.groups_per_row()};
    const TensorForm scales = tensors.require(settings_.scale_suffix);
    // A lone scale comes in any shape.
    const bool is_lone = element_count(grid) == 1 && element_count(scales.shape) == 1;
    tensors.require(settings_.scale_suffix, are_exponents(scales) ? scales.dtype : DType::F32,
                    is_lone ? scales.shape : grid);
    return stored;
  }

 private:
  static bool are_exponents(const TensorForm& scales) {
    return scales.dtype == DType::E8M0 || scales.dtype == DType::U8;
  }
  int64_t block_rows(const PackedLayout& layout) const {
    return settings_.block_rows == kOneGroupPerRow ? layout.rows : settings_.block_rows;
  }

  void fill(const ModuleTensors& tensors, const WritableSections& out) const override {
    const PackedLayout& layout = out.layout;
    const std::vector<uint8_t> codes = tensors.bytes("weight");
    if (std::ranges::any_of(codes, [](uint8_t code) { return (code & 0x7f) == 0x7f; }))
      refuse("{}: it holds NaN values, so it is damaged", tensors.where());
    std::vector<float> scales = tensors.floats(settings_.scale_suffix);
    if (are_exponents(tensors.require(settings_.scale_suffix)))
      std::ranges::transform(tensors.bytes(settings_.scale_suffix), scales.begin(), e8m0_to_float);
    const int64_t groups = layout.groups_per_row();
    for (int64_t n = 0; n < layout.rows; ++n) {
      std::memcpy(out.codes + n * layout.affine_row_bytes(), &codes[n * layout.cols], layout.cols);
      std::copy_n(&scales[n / block_rows(layout) * groups], groups, out.scales + n * groups);
    }
  }

  Fp8Settings settings_;
};

}  // namespace

std::unique_ptr<Importer> fp8_importer(const Fp8Settings& settings) {
  return std::make_unique<Fp8Blocks>(settings);
}

}  // namespace shardtune
