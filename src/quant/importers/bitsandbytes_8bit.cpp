// bitsandbytes' LLM.int8(): w[n, k] = weight[n, k] * SCB[n] / 127.

#include <algorithm>

#include "core/error.h"
#include "quant/importer.h"

namespace shardtune {
namespace {

constexpr uint8_t kZero = 128;

class Bitsandbytes8Bit final : public Importer {
 public:
  PackedLayout layout(int64_t rows, int64_t cols) const override {
    return affine_layout(rows, cols, 8, kOneGroupPerRow);
  }

  PackedLayout check(const ModuleTensors& tensors, int64_t rows, int64_t cols) const override {
    tensors.require("weight", DType::I8, {rows, cols});
    tensors.require("SCB", DType::F32, {rows});
    if (tensors.find("weight_format") &&
        std::ranges::any_of(tensors.bytes("weight_format"), [](uint8_t id) { return id != 0; })) {
      refuse(
          "{}.weight_format names a layout tiled for one kind of GPU; only row-major int8 is "
          "supported, so quantize the original model instead",
          tensors.where());
    }
    return layout(rows, cols);
  }

 private:
  void fill(const ModuleTensors& tensors, const WritableSections& out) const override {
    const std::vector<uint8_t> codes = tensors.bytes("weight");
    const std::vector<float> absmax = tensors.floats("SCB");
    const int64_t cols = out.layout.cols;
    for (int64_t n = 0; n < out.layout.rows; ++n) {
      uint8_t* row = out.codes + n * out.layout.affine_row_bytes();
      for (int64_t k = 0; k < cols; ++k) row[k] = codes[n * cols + k] ^ kZero;
      out.scales[n] = absmax[n] / 127.0F;
      out.zeros[n] = kZero;
    }
  }
};

}  // namespace

std::unique_ptr<Importer> bitsandbytes_8bit_importer() {
  return std::make_unique<Bitsandbytes8Bit>();
}

}  // namespace shardtune
