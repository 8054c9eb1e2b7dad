// GPTQ in Marlin's order: 4 bits, every zero at 8, shuffled to suit tensor-core fragments.
//   B  [inputs / 16, 2 * outputs]   128 words hold a tile of 16 inputs by 64 outputs
//   s  [groups, outputs]            permuted within runs of 64, or of 32 if there is one group

#include <array>

#include "core/error.h"
#include "quant/importer.h"

namespace shardtune {
namespace {

// Where nibble p of a word lies, relative to the word's first element.
constexpr std::array<int, 8> kInputOfNibble = {0, 8, 0, 8, 1, 9, 1, 9};
constexpr std::array<int, 8> kOutputOfNibble = {0, 0, 8, 8, 0, 0, 8, 8};

int64_t output_of_scale(int64_t i, int64_t groups) {
  if (groups > 1) return i / 64 * 64 + i % 8 * 8 + i % 64 / 8;
  return i / 32 * 32 + i % 32 / 8 * 2 + i % 8 / 2 * 8 + i % 2;
}

class Marlin final : public Importer {
 public:
  explicit Marlin(int64_t group_size) : group_size_(group_size) {}

  PackedLayout layout(int64_t rows, int64_t cols) const override {
    return affine_layout(rows, cols, 4, group_size_);
  }

  PackedLayout check(const ModuleTensors& tensors, int64_t rows, int64_t cols) const override {
    if (rows % 64 != 0 || cols % 16 != 0) {
      refuse("{}: {} outputs by {} inputs do not make whole Marlin tiles", tensors.where(), rows,
             cols);
    }
    const PackedLayout stored = layout(rows, cols);
    tensors.require("B", DType::I32, {cols / 16, 2 * rows});
    tensors.require("s", DType::F16, {stored.groups_per_row(), rows});
    return stored;
  }

 private:
  void fill(const ModuleTensors& tensors, const WritableSections& out) const override {
    const int64_t rows = out.layout.rows;
    const int64_t row_bytes = out.layout.affine_row_bytes();
    const std::vector<uint8_t> stored = tensors.bytes("B");
    for (int64_t tile = 0; tile < out.layout.cols / 16; ++tile) {
      for (int64_t word = 0; word < 2 * rows; ++word) {
        const int64_t lane = word % 128 / 4;
        const uint8_t* nibbles = &stored[(tile * 2 * rows + word) * 4];
        for (int p = 0; p < 8; ++p) {
          const int64_t k = 16 * tile + 2 * (lane % 4) + kInputOfNibble[p];
          const int64_t n = word / 128 * 64 + word % 4 * 16 + lane / 4 + kOutputOfNibble[p];
          out.codes[n * row_bytes + k / 2] |= read_bits(nibbles, p, 4) << (k % 2 * 4);
        }
      }
    }

    const int64_t groups = out.layout.groups_per_row();
    const std::vector<float> scales = tensors.floats("s");
    for (int64_t g = 0; g < groups; ++g) {
      for (int64_t i = 0; i < rows; ++i) {
        const int64_t at = output_of_scale(i, groups) * groups + g;
        out.scales[at] = scales[g * rows + i];
        out.zeros[at] = 8;
      }
    }
  }

  int64_t group_size_;
};

}  // namespace

std::unique_ptr<Importer> marlin_importer(int64_t group_size) {
  return std::make_unique<Marlin>(group_size);
}

}  // namespace shardtune
