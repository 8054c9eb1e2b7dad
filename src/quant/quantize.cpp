#include "quant/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "core/error.h"
#include "quant/sections.h"

#ifdef __x86_64__
#define ST_ALSO_FOR_AVX2 __attribute__((target_clones("avx2", "default")))
#else
#define ST_ALSO_FOR_AVX2
#endif

namespace shardtune {
namespace {

constexpr int64_t kBlock = 64;
constexpr int64_t kElementsWorthThreads = 1 << 18;
constexpr int kInt8Zero = 128;

// Stored elements of any floating type.
struct Source {
  const std::byte* values;
  DType dtype;

  void read(int64_t first, int64_t count, float* out) const {
    to_float(values + first * size_of(dtype), dtype, count, out);
  }
};

// Comparing bit patterns vectorizes, and lets a NaN win so that it is noticed.
inline float largest_magnitude(std::span<const float> values) {
  int32_t largest = 0;
  for (const float x : values) largest = std::max(largest, std::bit_cast<int32_t>(x) & 0x7fffffff);
  return std::bit_cast<float>(largest);
}

// Finite even for a block of zeros, which so takes the code for zero.
inline float reciprocal(float absmax) {
  return 1.0F / std::max(absmax, std::numeric_limits<float>::min());
}

// Writes kBlock / 2 bytes of codes and returns the scale.
ST_ALSO_FOR_AVX2 float quantize_block(const std::array<float, kBlock>& values, Format format,
                                      const FourBitRule& rule, uint8_t* codes) {
  const float absmax = largest_magnitude(values);
  const float inverse = reciprocal(absmax);
  const bool has_sign_bit = format == Format::Fp4;
  std::array<int32_t, 15> step{};  // What passing each threshold adds to the code.
  for (int t = 0; t < 15; ++t) step[t] = rule.code_of_rank[t + 1] - rule.code_of_rank[t];

  std::array<int32_t, kBlock> code{};
  for (int i = 0; i < kBlock; ++i) {
    const float x = values[i] * inverse;
    const float compared = has_sign_bit ? std::fabs(x) : x;
    code[i] = compared > x ? 8 : 0;
    for (int t = 0; t < 15; ++t) code[i] += compared > rule.thresholds[t] ? step[t] : 0;
  }
  for (size_t i = 0; i < kBlock / 2; ++i) {
    codes[i] = static_cast<uint8_t>(code[2 * i] << 4 | code[2 * i + 1]);
  }
  return absmax;
}

void quantize_scales(std::span<float> scales, const WritableSections& out) {
  const std::array<float, 256>& map = signed_dynamic_map();
  std::copy(map.begin(), map.end(), out.header->scale_map);
  // Summed in double, the mean does not depend on the order. PyTorch's own may differ by an ulp.
  const auto mean = static_cast<float>(std::accumulate(scales.begin(), scales.end(), 0.0) /
                                       static_cast<double>(scales.size()));
  out.header->scale_offset = mean;
  for (float& scale : scales) scale -= mean;
  for (int64_t first = 0; first < std::ssize(scales); first += kNestedBlock) {
    const auto run = scales.subspan(first, std::min(kNestedBlock, std::ssize(scales) - first));
    const float absmax = largest_magnitude(run);
    const float inverse = reciprocal(absmax);
    out.nested_scales[first / kNestedBlock] = absmax;
    for (int64_t i = 0; i < std::ssize(run); ++i) {
      out.scale_codes[first + i] = nearest_in_map(map.data(), run[i] * inverse);
    }
  }
}

void quantize_four_bit(const Source& source, const WritableSections& out) {
  const PackedLayout& layout = out.layout;
  ST_ASSERT(layout.group == kBlock);
  const FourBitRule& rule = four_bit_rule(layout.format);
  std::copy(rule.codebook.begin(), rule.codebook.end(), out.header->codebook);
  const int64_t elements = layout.rows * layout.cols;
  const int64_t blocks = ceil_div(elements, kBlock);
  std::vector<float> unnested(layout.double_quant ? blocks : 0);
  float* scales = layout.double_quant ? unnested.data() : out.scales;

#pragma omp parallel for if (elements >= kElementsWorthThreads)
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t count = std::min(kBlock, elements - block * kBlock);
    std::array<float, kBlock> values{};
    std::array<uint8_t, kBlock / 2> codes{};
    source.read(block * kBlock, count, values.data());
    scales[block] = quantize_block(values, layout.format, rule, codes.data());
    std::memcpy(out.codes + block * kBlock / 2, codes.data(), ceil_div(count, 2));
  }
  if (layout.double_quant) quantize_scales(unnested, out);
}

// Returns the row's scale.
ST_ALSO_FOR_AVX2 float quantize_int8_row(std::span<float> row, uint8_t* codes) {
  float absmax = largest_magnitude(row);
  if (!std::isfinite(absmax)) return absmax;
  // bitsandbytes goes through fp16. A row that would overflow there keeps its values.
  if (const float rounded = f16_to_float(float_to_f16(absmax)); std::isfinite(rounded)) {
    for (float& x : row) x = f16_to_float(float_to_f16(x));
    absmax = rounded;
  }
  const float factor = absmax > 0 ? 1.0F / absmax * 127.0F : 0.0F;
  for (size_t k = 0; k < row.size(); ++k) {
    codes[k] = static_cast<uint8_t>(static_cast<int>(std::rint(row[k] * factor)) + kInt8Zero);
  }
  return absmax / 127.0F;
}

void quantize_int8(const Source& source, const WritableSections& out) {
  const PackedLayout& layout = out.layout;
  ST_ASSERT(layout.bits == 8 && layout.group == layout.cols && !layout.has_group_index);
#pragma omp parallel if (layout.rows * layout.cols >= kElementsWorthThreads)
  {
    std::vector<float> row(layout.cols);
#pragma omp for
    for (int64_t n = 0; n < layout.rows; ++n) {
      source.read(n * layout.cols, layout.cols, row.data());
      out.scales[n] = quantize_int8_row(row, out.codes + n * layout.affine_row_bytes());
      out.zeros[n] = kInt8Zero;
    }
  }
}

void convert_dense(const Source& source, const PackedLayout& layout, std::byte* packed) {
  constexpr int64_t kPiece = 2048;
  const int64_t elements = layout.rows * layout.cols;
  const int64_t width = size_of(layout.dtype);
  std::memset(packed + elements * width, 0, packed_bytes(layout) - elements * width);
  if (source.dtype == layout.dtype) {
    std::memcpy(packed, source.values, elements * width);
    return;
  }
#pragma omp parallel for if (elements >= kElementsWorthThreads)
  for (int64_t first = 0; first < elements; first += kPiece) {
    const int64_t count = std::min(kPiece, elements - first);
    std::array<float, kPiece> piece{};
    source.read(first, count, piece.data());
    from_float(piece.data(), count, layout.dtype, packed + first * width);
  }
}

}  // namespace

PackedLayout layout_for(Quantization quantization, bool double_quant, int64_t rows, int64_t cols,
                        DType dense) {
  if (quantization == Quantization::None) return {.rows = rows, .cols = cols, .dtype = dense};
  if (quantization == Quantization::Int8) {
    return {.format = Format::Affine, .rows = rows, .cols = cols, .group = cols, .bits = 8};
  }
  return {.format = quantization == Quantization::Nf4 ? Format::Nf4 : Format::Fp4,
          .rows = rows,
          .cols = cols,
          .group = kBlock,
          .double_quant = double_quant};
}

void quantize(const void* values, DType dtype, const PackedLayout& layout, std::byte* packed) {
  const Source source{static_cast<const std::byte*>(values), dtype};
  if (layout.format == Format::Dense) {
    convert_dense(source, layout, packed);
    return;
  }
  const WritableSections out = start_packing(layout, packed);
  if (layout.format == Format::Affine) {
    quantize_int8(source, out);
  } else {
    quantize_four_bit(source, out);
  }
  finish_packing(out);
}

}  // namespace shardtune
