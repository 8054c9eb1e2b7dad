// Packed rows to floats: the inner loop of every frozen product on the CPU. Each routine has a
// plain form, and an AVX2 form that takes the multiples of eight and gives the same bits.

#include <algorithm>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "core/error.h"
#include "quant/quantize.h"
#include "quant/sections.h"

namespace shardtune {
namespace {

using Matrix = Sections<const std::byte>;

struct AffineRow {
  const uint8_t* codes;
  const float* scales;
  const uint16_t* zeros;
  int bits;

  float at(int64_t k, int64_t group) const {
    const int steps = static_cast<int>(read_bits(codes, k, bits)) - zeros[group];
    return scales[group] * static_cast<float>(steps);
  }
};

// The wide routines return how many elements they wrote.
#ifdef __x86_64__

bool has_avx2() {
  static const bool present = __builtin_cpu_supports("avx2");  // F16C is older, and comes with it.
  return present;
}

#define ST_AVX2 __attribute__((target("avx2,f16c")))

ST_AVX2 inline __m256i broadcast_word(const uint8_t* bytes) {
  int32_t word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return _mm256_set1_epi32(word);
}

ST_AVX2 int64_t four_bit_wide(const uint8_t* codes, const float* codebook, float scale,
                              int64_t count, float* out) {
  const __m256 low = _mm256_loadu_ps(codebook) * scale;
  const __m256 high = _mm256_loadu_ps(codebook + 8) * scale;
  const __m256i shifts = _mm256_setr_epi32(4, 0, 12, 8, 20, 16, 28, 24);
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    // A permute reads an index's low three bits, and the blend reads the fourth as a sign.
    const __m256i code = _mm256_srlv_epi32(broadcast_word(codes + (i >> 1)), shifts);
    _mm256_storeu_ps(out + i, _mm256_blendv_ps(_mm256_permutevar8x32_ps(low, code),
                                               _mm256_permutevar8x32_ps(high, code),
                                               _mm256_castsi256_ps(_mm256_slli_epi32(code, 28))));
  }
  return i;
}

// Codes k to k + 7, for k a multiple of 8. May read three bytes more, which the scales provide.
ST_AVX2 inline __m256 eight_codes(const uint8_t* codes, int bits, int64_t k) {
  const uint8_t* bytes = codes + (k >> 3) * bits;
  if (bits == 8) return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(bytes)));
  const __m256i shifts =
      _mm256_setr_epi32(0, bits, 2 * bits, 3 * bits, 4 * bits, 5 * bits, 6 * bits, 7 * bits);
  return _mm256_cvtepi32_ps(_mm256_and_si256(_mm256_srlv_epi32(broadcast_word(bytes), shifts),
                                             _mm256_set1_epi32((1 << bits) - 1)));
}

ST_AVX2 int64_t affine_group_wide(AffineRow row, int64_t group, int64_t first, int64_t count,
                                  float* out) {
  const float scale = row.scales[group];
  const float zero = row.zeros[group];
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    _mm256_storeu_ps(out + i, (eight_codes(row.codes, row.bits, first + i) - zero) * scale);
  }
  return i;
}

// Gathers zeros as 32-bit words; the group index follows them, so the last one is in bounds too.
ST_AVX2 int64_t affine_indexed_wide(AffineRow row, const int32_t* group_index, int64_t count,
                                    float* out) {
  int64_t k = 0;
  for (; k + 8 <= count; k += 8) {
    const __m256i group = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(group_index + k));
    const __m256i pairs = _mm256_i32gather_epi32(reinterpret_cast<const int*>(row.zeros), group, 2);
    const __m256 zero = _mm256_cvtepi32_ps(_mm256_and_si256(pairs, _mm256_set1_epi32(0xffff)));
    const __m256 scale = _mm256_i32gather_ps(row.scales, group, 4);
    _mm256_storeu_ps(out + k, (eight_codes(row.codes, row.bits, k) - zero) * scale);
  }
  return k;
}

ST_AVX2 int64_t sixteen_bit_wide(const std::byte* row, DType dtype, int64_t count, float* out) {
  int64_t k = 0;
  for (; k + 8 <= count; k += 8) {
    const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(row + 2 * k));
    const __m256i upper = _mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16);
    _mm256_storeu_ps(out + k,
                     dtype == DType::F16 ? _mm256_cvtph_ps(bits) : _mm256_castsi256_ps(upper));
  }
  return k;
}

#else

constexpr bool has_avx2() { return false; }
int64_t four_bit_wide(const uint8_t*, const float*, float, int64_t, float*) { return 0; }
int64_t affine_group_wide(AffineRow, int64_t, int64_t, int64_t, float*) { return 0; }
int64_t affine_indexed_wide(AffineRow, const int32_t*, int64_t, float*) { return 0; }
int64_t sixteen_bit_wide(const std::byte*, DType, int64_t, float*) { return 0; }

#endif

// Elements [first, end) of the flat matrix.
void unpack_four_bit(const Matrix& matrix, int64_t first, int64_t end, float* out) {
  const bool wide = has_avx2();
  const float* codebook = matrix.header->codebook;
  int64_t i = first;
  for (int64_t block = first / matrix.layout.group; i < end; ++block) {
    const float scale = matrix.block_scale(block);
    const int64_t block_end = std::min(end, (block + 1) * matrix.layout.group);
    if (i % 2 == 1) out[i - first] = codebook[matrix.codes[i / 2] & 15] * scale;
    i += i % 2;
    if (wide)
      i += four_bit_wide(matrix.codes + i / 2, codebook, scale, block_end - i, out + i - first);
    for (; i < block_end; ++i) {
      const uint8_t pair = matrix.codes[i / 2];
      out[i - first] = codebook[i % 2 == 0 ? pair >> 4 : pair & 15] * scale;
    }
  }
}

void unpack_affine(const Matrix& matrix, int64_t n, float* out) {
  const PackedLayout& layout = matrix.layout;
  const bool wide = has_avx2();
  const int64_t groups = layout.groups_per_row();
  const AffineRow row{matrix.codes + n * layout.affine_row_bytes(), matrix.scales + n * groups,
                      matrix.zeros + n * groups, layout.bits};
  int64_t k = 0;
  if (layout.has_group_index) {
    if (wide) k = affine_indexed_wide(row, matrix.group_index, layout.cols, out);
    for (; k < layout.cols; ++k) out[k] = row.at(k, matrix.group_index[k]);
    return;
  }
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t end = std::min(layout.cols, k + layout.group);
    if (wide && k % 8 == 0) k += affine_group_wide(row, group, k, end - k, out + k);
    for (; k < end; ++k) out[k] = row.at(k, group);
  }
}

void unpack_float_codes(const Matrix& matrix, int64_t n, float* out) {
  static const std::array<float, 256> values = [] {
    std::array<float, 256> all{};
    for (size_t code = 0; code < all.size(); ++code) all[code] = e4m3_to_float(code);
    return all;
  }();
  const PackedLayout& layout = matrix.layout;
  const uint8_t* codes = matrix.codes + n * layout.affine_row_bytes();
  const float* scale = matrix.scales + n * layout.groups_per_row();
  for (int64_t k = 0; k < layout.cols; ++scale) {
    for (const int64_t end = std::min(layout.cols, k + layout.group); k < end; ++k)
      out[k] = values[codes[k]] * *scale;
  }
}

void unpack_dense(const PackedMatrix& matrix, int64_t n, float* out) {
  const PackedLayout& layout = matrix.layout;
  const int64_t width = size_of(layout.dtype);
  const std::byte* row = matrix.data + n * layout.cols * width;
  if (layout.dtype == DType::F32) {
    std::memcpy(out, row, layout.cols * width);
    return;
  }
  const bool wide = has_avx2() && (layout.dtype == DType::BF16 || layout.dtype == DType::F16);
  const int64_t done = wide ? sixteen_bit_wide(row, layout.dtype, layout.cols, out) : 0;
  to_float(row + done * width, layout.dtype, layout.cols - done, out + done);
}

}  // namespace

void unpack_rows(const PackedMatrix& matrix, int64_t first_row, int64_t row_count, float* out,
                 int64_t stride) {
  const PackedLayout& layout = matrix.layout;
  const bool dense = layout.format == Format::Dense;
  const int64_t end_row = first_row + row_count;
  ST_ASSERT(first_row >= 0 && end_row <= round_up(layout.rows, dense ? kDenseRowMultiple : 1));
  const Matrix sections(layout, matrix.data);
  for (int64_t n = first_row; n < end_row; ++n) {
    float* row = out + (n - first_row) * stride;
    if (dense) {
      unpack_dense(matrix, n, row);
    } else if (layout.has_float_codes) {
      unpack_float_codes(sections, n, row);
    } else if (layout.format == Format::Affine) {
      unpack_affine(sections, n, row);
    } else {
      unpack_four_bit(sections, n * layout.cols, (n + 1) * layout.cols, row);
    }
  }
}

}  // namespace shardtune
