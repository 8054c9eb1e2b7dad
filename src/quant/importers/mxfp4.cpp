// MXFP4: blocks of 32 four-bit floats that share a power of two.
//   blocks  [outputs, inputs / 32, 16]   an even element is its byte's low nibble
//   scales  [outputs, inputs / 32]       b stands for 2^(b - 127)
// That is our Fp4 with one-byte scales, given its own two tables.

#include <algorithm>
#include <array>
#include <span>

#include "core/error.h"
#include "quant/importer.h"

namespace shardtune {
namespace {

class Mxfp4 final : public Importer {
 public:
  PackedLayout layout(int64_t rows, int64_t cols) const override {
    return {
        .format = Format::Fp4, .rows = rows, .cols = cols, .group = kBlock, .double_quant = true};
  }

  PackedLayout check(const ModuleTensors& tensors, int64_t rows, int64_t cols) const override {
    if (cols % kBlock != 0)
      refuse("{} has {} inputs, but MXFP4 comes in blocks of {}", tensors.where(), cols, kBlock);
    tensors.require("blocks", DType::U8, {rows, cols / kBlock, kBlock / 2});
    tensors.require("scales", DType::U8, {rows, cols / kBlock});
    return layout(rows, cols);
  }

 private:
  static constexpr int64_t kBlock = 32;
  static constexpr std::array<float, 8> kMagnitudes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  // The codebook must stay within 1, and a power of two moves into the scales exactly.
  static constexpr float kShift = 8;

  void fill(const ModuleTensors& tensors, const WritableSections& out) const override {
    for (size_t code = 0; code < 2 * kMagnitudes.size(); ++code)
      out.header->codebook[code] = kMagnitudes.at(code % 8) / (code < 8 ? kShift : -kShift);
    for (size_t code = 0; code < std::size(out.header->scale_map); ++code)
      out.header->scale_map[code] = e8m0_to_float(code);
    const int64_t blocks = out.layout.rows * out.layout.cols / kBlock;
    std::fill_n(out.nested_scales, ceil_div(blocks, kNestedBlock), kShift);
    tensors.read("scales", out.scale_codes);
    tensors.read("blocks", out.codes);
    for (uint8_t& pair : std::span(out.codes, blocks * kBlock / 2)) pair = pair << 4 | pair >> 4;
  }
};

}  // namespace

std::unique_ptr<Importer> mxfp4_importer() { return std::make_unique<Mxfp4>(); }

}  // namespace shardtune
