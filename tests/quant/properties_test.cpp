// What must hold for any shape and any values. RapidCheck prints the smallest case that fails.

#include <rapidcheck.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "core/random.h"
#include "io/weights/safetensors.h"
#include "support/files.h"
#include "support/packed.h"

namespace shardtune::test {
namespace {

// Seeded, unless RC_PARAMS says otherwise.
template <typename Property>
bool holds(Property property) {
  ::setenv("RC_PARAMS", "seed=1 max_success=150", /*overwrite=*/0);
  return rc::check(property);
}

int pick(int low, int high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); }

// Runs of zeros, of subnormals, of huge values and of ordinary ones.
std::vector<float> awkward_values(int64_t count) {
  constexpr std::array<float, 6> kMagnitudes = {0, 1e-42F, 1e-20F, 0.02F, 7e4F, 1e36F};
  const uint64_t key = pick(0, 1 << 30);
  const int64_t run = pick(1, 400);
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = kMagnitudes[random_bits(key, i / run) % 6] * random_normal(key + 1, i);
  }
  return values;
}

float largest(const std::vector<float>& values, int64_t first, int64_t count) {
  float magnitude = 0;
  for (int64_t i = first; i < std::min(first + count, std::ssize(values)); ++i) {
    magnitude = std::max(magnitude, std::fabs(values[i]));
  }
  return magnitude;
}

TEST(QuantizedMatrices, StayWithinHalfAStepAndKeepTheirZeros) {
  EXPECT_TRUE(holds([] {
    const auto kind = static_cast<Quantization>(pick(1, 3));
    const PackedLayout layout = layout_for(kind, false, pick(1, 9), pick(1, 150), DType::F32);
    const std::vector<float> values = awkward_values(layout.rows * layout.cols);
    const std::vector<float> back = Packed::quantized(values.data(), DType::F32, layout).unpacked();
    // Half of the widest gap between codes. Int8 rounds to fp16 first, whose least step is 2^-24.
    const float share = kind == Quantization::Nf4   ? 0.152F
                        : kind == Quantization::Fp4 ? 0.167F
                                                    : 0.0045F;
    const float floor = kind == Quantization::Int8 ? 0x1p-24F : 0x1p-126F;
    for (int64_t first = 0; first < std::ssize(values); first += layout.group) {
      const float bound = share * largest(values, first, layout.group) + floor;
      for (int64_t i = first; i < std::min(first + layout.group, std::ssize(values)); ++i) {
        RC_ASSERT(std::fabs(back[i] - values[i]) <= (values[i] == 0 ? 0 : bound));
      }
    }
  }));
}

TEST(QuantizedMatrices, AreFiniteAndUnpackAlikeFromAnyRow) {
  EXPECT_TRUE(holds([] {
    const PackedLayout layout = layout_for(static_cast<Quantization>(pick(1, 3)), pick(0, 1) == 1,
                                           pick(1, 120), pick(1, 200), DType::F32);
    const std::vector<float> values = awkward_values(layout.rows * layout.cols);
    const Packed packed = Packed::quantized(values.data(), DType::F32, layout);
    const std::vector<float> whole = packed.unpacked();
    const float bound = packed.sections().header->max_magnitude;
    RC_ASSERT(std::isfinite(bound));
    RC_ASSERT(std::ranges::all_of(whole, [&](float x) { return std::fabs(x) <= bound; }));

    const int64_t row = pick(0, static_cast<int>(layout.rows) - 1);
    std::vector<float> expected(&whole[row * layout.cols], &whole[row * layout.cols] + layout.cols);
    expected.push_back(-7);  // Nothing is written past the row.
    std::vector<float> one(layout.cols + 1, -7);
    unpack_rows({layout, packed.bytes.data()}, row, 1, one.data(), layout.cols + 1);
    RC_ASSERT(one == expected);
  }));
}

// Sets value `index` of the LSB-first stream whose word w is words[first + w * step].
void put_bits(std::vector<uint32_t>& words, int64_t first, int64_t step, int64_t index, int bits,
              uint64_t value) {
  for (int bit = 0; bit < bits; ++bit) {
    const int64_t at = index * bits + bit;
    words[first + at / 32 * step] |= (value >> bit & 1) << at % 32;
  }
}

TEST(GptqMatrices, OfAnyShapeGroupAndOrderFollowTheFormula) {
  EXPECT_TRUE(holds([] {
    const int64_t rows = pick(1, 40);
    const int64_t cols = pick(1, 100);
    const int bits = std::array{2, 3, 4, 8}[pick(0, 3)];
    const int64_t group = pick(1, 50);
    const int64_t groups = ceil_div(cols, group);
    const bool act_order = pick(0, 1) == 1;
    const int added_to_zeros = pick(0, 1);
    const uint64_t key = pick(0, 1 << 30);
    const auto code = [&](int64_t index) { return random_bits(key, index) % (1U << bits); };

    const int64_t code_words = ceil_div(cols * bits, 32);
    const int64_t zero_words = ceil_div(rows * bits, 32);
    std::vector<uint32_t> qweight(code_words * rows);
    std::vector<uint32_t> qzeros(groups * zero_words);
    std::vector<int32_t> g_idx(cols);
    std::vector<float> scales = awkward_values(groups * rows);
    for (float& scale : scales) scale /= 256;
    std::vector<float> expected(rows * cols);
    for (int64_t i = 0; i < rows * cols; ++i) {
      const auto [n, k] = std::div(i, cols);
      const auto g = static_cast<int64_t>(act_order ? random_bits(key + 1, k) % groups : k / group);
      const uint64_t zero = code(-1 - g * rows - n);
      g_idx[k] = static_cast<int32_t>(g);
      put_bits(qweight, n, rows, k, bits, code(i));
      put_bits(qzeros, g * zero_words, 1, n, bits, zero);
      expected[i] = scales[g * rows + n] *
                    (static_cast<float>(code(i)) - static_cast<float>(zero + added_to_zeros));
    }

    const TemporaryFolder folder;
    folder.write("quantize_config.json",
                 fmt::format(R"({{"bits": {}, "group_size": {}, "desc_act": {}, "format": "{}"}})",
                             bits, group, act_order, added_to_zeros == 1 ? "gptq" : "gptq_v2"));
    write_safetensors(
        folder / "model.safetensors",
        std::vector{NamedTensor::of("m.qweight", DType::I32, {code_words, rows}, qweight.data()),
                    NamedTensor::of("m.qzeros", DType::I32, {groups, zero_words}, qzeros.data()),
                    NamedTensor::of("m.g_idx", DType::I32, {cols}, g_idx.data()),
                    NamedTensor::of_floats("m.scales", {groups, rows}, scales)});
    RC_ASSERT(Packed::imported(WeightStore(folder.path()), "m", rows, cols).unpacked() == expected);
  }));
}

}  // namespace
}  // namespace shardtune::test
