// AWQ's "gemm" layout: w[n, k] = scales[g, n] * (q[k, n] - z[g, n]), with g = k / group.
//   qweight [inputs, outputs / 8], qzeros [groups, outputs / 8]
// A word holds eight outputs: the even ones in its low half, the odd ones in its high half.

#include "quant/importer.h"

namespace shardtune {
namespace {

uint32_t value_of_output(const uint8_t* words, int64_t n) {
  return read_bits(words + n / 8 * 4, n % 8 / 2 + n % 2 * 4, 4);
}

class Awq final : public Importer {
 public:
  explicit Awq(int64_t group_size) : group_size_(group_size) {}

  PackedLayout layout(int64_t rows, int64_t cols) const override {
    return affine_layout(rows, cols, 4, group_size_);
  }

  PackedLayout check(const ModuleTensors& tensors, int64_t rows, int64_t cols) const override {
    const PackedLayout stored = layout(rows, cols);
    tensors.require("qweight", DType::I32, {cols, ceil_div(rows, 8)});
    tensors.require("qzeros", DType::I32, {stored.groups_per_row(), ceil_div(rows, 8)});
    tensors.require("scales", DType::F16, {stored.groups_per_row(), rows});
    return stored;
  }

 private:
  void fill(const ModuleTensors& tensors, const WritableSections& out) const override {
    const int64_t rows = out.layout.rows;
    const int64_t cols = out.layout.cols;
    const int64_t row_bytes = out.layout.affine_row_bytes();
    const int64_t stored_bytes = ceil_div(rows, 8) * 4;
    const std::vector<uint8_t> codes = tensors.bytes("qweight");
    constexpr int64_t kTile = 64;  // inputs, whose stored rows stay in the cache meanwhile
    for (int64_t first = 0; first < cols; first += kTile) {
      for (int64_t n = 0; n < rows; ++n) {
        for (int64_t k = first; k < first + kTile && k < cols; ++k) {
          out.codes[n * row_bytes + k / 2] |= value_of_output(&codes[k * stored_bytes], n)
                                              << (k % 2 * 4);
        }
      }
    }

    const int64_t groups = out.layout.groups_per_row();
    const std::vector<uint8_t> zeros = tensors.bytes("qzeros");
    const std::vector<float> scales = tensors.floats("scales");
    for (int64_t n = 0; n < rows; ++n) {
      for (int64_t g = 0; g < groups; ++g) {
        out.scales[n * groups + g] = scales[g * rows + n];
        out.zeros[n * groups + g] = value_of_output(&zeros[g * stored_bytes], n);
      }
    }
  }

  int64_t group_size_;
};

}  // namespace

std::unique_ptr<Importer> awq_importer(int64_t group_size) {
  return std::make_unique<Awq>(group_size);
}

}  // namespace shardtune
