// GPTQ: w[n, k] = scales[g, n] * (q[k, n] - z[g, n]), with g = g_idx[k].
//   qweight  [words of inputs, outputs]   each column is an LSB-first stream, as our rows are
//   qzeros   [groups, words of outputs]   each row is such a stream

#include <algorithm>
#include <cstring>

#include "quant/importer.h"

namespace shardtune {
namespace {

class Gptq final : public Importer {
 public:
  explicit Gptq(const GptqSettings& settings) : settings_(settings) {}

  PackedLayout layout(int64_t rows, int64_t cols) const override {
    PackedLayout layout = affine_layout(rows, cols, settings_.bits, settings_.group_size);
    layout.has_group_index = settings_.act_order && layout.groups_per_row() > 1;
    return layout;
  }

  PackedLayout check(const ModuleTensors& tensors, int64_t rows, int64_t cols) const override {
    const PackedLayout stored = layout(rows, cols);
    tensors.require("qweight", settings_.word, {words_for(cols), rows});
    tensors.require("qzeros", settings_.word, {stored.groups_per_row(), words_for(rows)});
    tensors.require("scales", DType::F16, {stored.groups_per_row(), rows});
    check_group_index(tensors, "g_idx", stored, "desc_act");
    return stored;
  }

 private:
  int64_t words_for(int64_t values) const {
    return ceil_div(values * settings_.bits, 8 * size_of(settings_.word));
  }

  void fill(const ModuleTensors& tensors, const WritableSections& out) const override {
    const PackedLayout& layout = out.layout;
    fill_codes(tensors.bytes("qweight"), out);
    fill_zeros(tensors.bytes("qzeros"), out);
    const std::vector<float> scales = tensors.floats("scales");
    const int64_t groups = layout.groups_per_row();
    for (int64_t n = 0; n < layout.rows; ++n) {
      for (int64_t g = 0; g < groups; ++g) out.scales[n * groups + g] = scales[g * layout.rows + n];
    }
    fill_group_index(tensors, "g_idx", out);
  }

  // Transposes words, a cache line of each stored row at a time.
  void fill_codes(const std::vector<uint8_t>& stored, const WritableSections& out) const {
    constexpr int64_t kTile = 16;
    const int64_t rows = out.layout.rows;
    const int64_t row_bytes = out.layout.affine_row_bytes();
    const int64_t width = size_of(settings_.word);
    const int64_t words = words_for(out.layout.cols);
    for (int64_t first = 0; first < rows; first += kTile) {
      for (int64_t word = 0; word < words; ++word) {
        for (int64_t n = first; n < std::min(first + kTile, rows); ++n) {
          std::memcpy(out.codes + n * row_bytes + word * width, &stored[(word * rows + n) * width],
                      width);
        }
      }
    }
  }

  void fill_zeros(const std::vector<uint8_t>& stored, const WritableSections& out) const {
    using Zeros = GptqSettings::Zeros;
    const int bits = settings_.bits;
    const int64_t width = size_of(settings_.word);
    const int64_t groups = out.layout.groups_per_row();
    for (int64_t g = 0; g < groups; ++g) {
      const uint8_t* stream = &stored[g * words_for(out.layout.rows) * width];
      uint32_t carry = 0;
      for (int64_t n = 0; n < out.layout.rows; ++n) {
        uint32_t zero = read_bits(stream, n, bits) + (settings_.zeros == Zeros::AsStored ? 0 : 1);
        if (settings_.zeros == Zeros::PlusOnePerWord) {
          // Three-bit fields straddle words, and each wraps on its own.
          if (bits != 3 && n * bits % (8 * width) != 0) zero += carry;
          carry = zero >> bits;
          zero &= (1U << bits) - 1;
        }
        out.zeros[n * groups + g] = zero;
      }
    }
  }

  GptqSettings settings_;
};

}  // namespace

std::unique_ptr<Importer> gptq_importer(const GptqSettings& settings) {
  return std::make_unique<Gptq>(settings);
}

}  // namespace shardtune
