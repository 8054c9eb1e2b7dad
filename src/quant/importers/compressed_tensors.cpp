// compressed-tensors' integers: w[n, k] = weight_scale[n, g] * (q[n, k] - z[n, g]), both signed.
//   weight_packed      [outputs, words of inputs]   each row an LSB-first stream of q + 2^(bits-1)
//   weight_zero_point  [words of outputs, groups]   each column such a stream of z
// Unpacked, `weight` and the zero points are int8. A lone zero point always is.

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "quant/importer.h"

namespace shardtune {
namespace {

class Compressed final : public Importer {
 public:
  explicit Compressed(const CompressedSettings& settings) : settings_(settings) {}

  PackedLayout layout(int64_t rows, int64_t cols) const override {
    PackedLayout layout = affine_layout(rows, cols, settings_.bits, settings_.group_size);
    layout.has_group_index = settings_.act_order && layout.groups_per_row() > 1;
    return layout;
  }

  PackedLayout check(const ModuleTensors& tensors, int64_t rows, int64_t cols) const override {
    const PackedLayout stored = layout(rows, cols);
    const int64_t groups = stored.groups_per_row();
    if (settings_.is_packed) {
      tensors.require("weight_packed", DType::I32, {rows, words_for(cols)});
    } else {
      tensors.require("weight", DType::I8, {rows, cols});
    }
    const auto grid = settings_.has_one_scale ? std::vector<int64_t>{1} : std::vector{rows, groups};
    tensors.require("weight_scale", DType::F16, grid);
    if (has_packed_zeros()) {
      tensors.require(kZeros, DType::I32, {words_for(rows), groups});
    } else if (!settings_.is_symmetric) {
      tensors.require(kZeros, DType::I8, grid);
    } else if (tensors.find(kZeros) &&
               std::ranges::any_of(tensors.bytes(kZeros), std::identity())) {
      refuse("{}.{} is not zero, but symmetric is true; mend quantization_config", tensors.where(),
             kZeros);
    }
    check_group_index(tensors, "weight_g_idx", stored, "actorder");
    return stored;
  }

 private:
  static constexpr const char* kZeros = "weight_zero_point";
  static constexpr int64_t kWordBytes = 4;

  int64_t words_for(int64_t values) const { return ceil_div(values * settings_.bits, 32); }
  bool has_packed_zeros() const {
    return !settings_.is_symmetric && settings_.is_packed && !settings_.has_one_scale;
  }

  void fill(const ModuleTensors& tensors, const WritableSections& out) const override {
    fill_codes(tensors, out);
    const std::vector<float> scales = tensors.floats("weight_scale");
    const std::vector<float> zeros = settings_.is_symmetric || has_packed_zeros()
                                         ? std::vector<float>{0}
                                         : tensors.floats(kZeros);
    const int offset = 1 << (settings_.bits - 1);
    for (int64_t i = 0; i < out.layout.rows * out.layout.groups_per_row(); ++i) {
      out.scales[i] = scales[i % scales.size()];
      out.zeros[i] = offset + static_cast<int>(zeros[i % zeros.size()]);
    }
    if (has_packed_zeros()) fill_packed_zeros(tensors.bytes(kZeros), out);
    fill_group_index(tensors, "weight_g_idx", out);
  }

  void fill_codes(const ModuleTensors& tensors, const WritableSections& out) const {
    std::vector<uint8_t> stored = tensors.bytes(settings_.is_packed ? "weight_packed" : "weight");
    if (!settings_.is_packed) {
      for (uint8_t& value : stored) value ^= 0x80;  // adds 128
    }
    const int64_t stored_bytes = std::ssize(stored) / out.layout.rows;
    for (int64_t n = 0; n < out.layout.rows; ++n) {
      std::memcpy(out.codes + n * out.layout.affine_row_bytes(), &stored[n * stored_bytes],
                  stored_bytes);
    }
  }

  void fill_packed_zeros(const std::vector<uint8_t>& stored, const WritableSections& out) const {
    const int64_t groups = out.layout.groups_per_row();
    const int64_t words = words_for(out.layout.rows);
    std::vector<uint8_t> column(words * kWordBytes);
    for (int64_t g = 0; g < groups; ++g) {
      for (int64_t word = 0; word < words; ++word)
        std::memcpy(&column[word * kWordBytes], &stored[(word * groups + g) * kWordBytes],
                    kWordBytes);
      for (int64_t n = 0; n < out.layout.rows; ++n)
        out.zeros[n * groups + g] = read_bits(column.data(), n, settings_.bits);
    }
  }

  CompressedSettings settings_;
};

}  // namespace

std::unique_ptr<Importer> compressed_tensors_importer(const CompressedSettings& settings) {
  return std::make_unique<Compressed>(settings);
}

}  // namespace shardtune
