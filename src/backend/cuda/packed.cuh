#pragma once
// Reads any layout of quant/packed.h, eight elements of a row at a time.

#include <bit>

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {

// The codes of eight elements, and for the 4-bit formats their scale. Fetching several before
// decoding any keeps more loads in flight.
struct FourBitCodes {
  uint32_t codes = 0;
  float scale = 0;
};

struct PackedReader {
  PackedLayout layout;
  PackedSections sections;
  const std::byte* data = nullptr;
  int group_shift = -1;  // where the group is a power of two

  PackedReader() = default;
  explicit PackedReader(const PackedMatrix& matrix)
      : layout(matrix.layout), sections(sections_of(matrix.layout)), data(matrix.data) {
    ST_ASSERT(layout.cols % kVector == 0);
    const auto group = static_cast<uint64_t>(layout.group);
    if (std::has_single_bit(group)) group_shift = std::countr_zero(group);
    ST_ASSERT(!is_four_bit() || group_shift >= 3);
  }

  __host__ __device__ bool is_four_bit() const {
    return layout.format == Format::Nf4 || layout.format == Format::Fp4;
  }
  __host__ __device__ const PackedHeader* header() const {
    return reinterpret_cast<const PackedHeader*>(data);
  }
  template <typename T>
  __device__ T at(int64_t section, int64_t index) const {
    return __ldg(reinterpret_cast<const T*>(data + section) + index);
  }

  __device__ FourBitCodes fetch_four_bit(int64_t row, int col) const {
    const int64_t index = row * layout.cols + col;
    const int64_t block = index >> group_shift;
    const auto codes = at<uint32_t>(sections.codes, index >> 3);
    if (!layout.double_quant) return {codes, at<float>(sections.scales, block)};
    // Not fused into one rounding, as bitsandbytes does not.
    const float nested =
        __fmul_rn(__ldg(header()->scale_map + at<uint8_t>(sections.scales, block)),
                  at<float>(sections.nested_scales, static_cast<uint64_t>(block) / kNestedBlock));
    return {codes, nested + __ldg(&header()->scale_offset)};
  }

  // `codebook` is the header's, in shared memory.
  __device__ static Floats8 decode_four_bit(FourBitCodes fetched, const float* codebook) {
    Floats8 x;
#pragma unroll
    for (int i = 0; i < kVector; ++i)
      x.at[i] = codebook[(fetched.codes >> (4 * (i ^ 1))) & 15] * fetched.scale;
    return x;
  }

  // Dense and Affine.
  __device__ Floats8 read(int64_t row, int col) const {
    if (layout.format == Format::Dense)
      return load8_any(data, layout.dtype, row * layout.cols + col);
    const uint64_t codes = affine_codes(row, col);
    const int64_t first_group = row * groups_per_row_;
    const uint32_t mask = (1U << layout.bits) - 1;
    const auto value = [&](int i, float scale, int zero) {
      return static_cast<float>(
                 static_cast<int>(static_cast<uint32_t>(codes >> (i * layout.bits)) & mask) -
                 zero) *
             scale;
    };
    Floats8 x;
    if (!layout.has_group_index && layout.group % kVector == 0) {
      const int64_t group = first_group + group_of(col);
      const auto scale = at<float>(sections.scales, group);
      const auto zero = at<uint16_t>(sections.zeros, group);
#pragma unroll
      for (int i = 0; i < kVector; ++i) x.at[i] = value(i, scale, zero);
      return x;
    }
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const int64_t group =
          first_group +
          (layout.has_group_index ? at<int32_t>(sections.group_index, col + i) : group_of(col + i));
      x.at[i] = value(i, at<float>(sections.scales, group), at<uint16_t>(sections.zeros, group));
    }
    return x;
  }

 private:
  __device__ int group_of(int col) const {
    return group_shift >= 0 ? col >> group_shift : col / static_cast<int>(layout.group);
  }

  // Eight codes fill `bits` whole bytes.
  __device__ uint64_t affine_codes(int64_t row, int col) const {
    const int64_t start = sections.codes + row * row_bytes_ + col / kVector * layout.bits;
    switch (layout.bits) {
      case 8:
        return at<unsigned long long>(start, 0);
      case 4:
        return at<uint32_t>(start, 0);
      case 2:
        return at<uint16_t>(start, 0);
      default:
        return at<uint8_t>(start, 0) | at<uint8_t>(start, 1) << 8 | at<uint8_t>(start, 2) << 16;
    }
  }

  int64_t groups_per_row_ = layout.format == Format::Affine ? layout.groups_per_row() : 0;
  int64_t row_bytes_ = layout.affine_row_bytes();
};

}  // namespace shardtune::cuda
