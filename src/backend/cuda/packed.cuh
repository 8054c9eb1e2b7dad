#pragma once
// Reads any layout of quant/packed.h. A thread takes eight columns of several rows, and asks for
// all their bytes before it decodes any, which keeps enough loads in flight.

#include <bit>
#include <climits>

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {

class PackedReader {
 public:
  PackedReader() = default;
  explicit PackedReader(const PackedMatrix& matrix)
      : layout_(matrix.layout),
        data_(matrix.data),
        rows_(static_cast<int>(layout_.rows)),
        cols_(static_cast<int>(layout_.cols)) {
    ST_ASSERT(cols_ % kVector == 0 &&
              (layout_.format == Format::Dense || layout_.rows * layout_.cols <= UINT_MAX));
    const PackedSections sections = sections_of(layout_);
    codes_ = data_ + sections.codes;
    scales_ = data_ + sections.scales;
    nested_scales_ = reinterpret_cast<const float*>(data_ + sections.nested_scales);
    zeros_ = reinterpret_cast<const uint16_t*>(data_ + sections.zeros);
    group_index_ = reinterpret_cast<const int32_t*>(data_ + sections.group_index);
    const auto group = static_cast<uint64_t>(layout_.group);
    if (std::has_single_bit(group)) group_shift_ = std::countr_zero(group);
    ST_ASSERT(!is_four_bit() || group_shift_ >= 3);
    if (layout_.format != Format::Affine) return;
    groups_per_row_ = static_cast<int>(layout_.groups_per_row());
    row_bytes_ = static_cast<int>(layout_.affine_row_bytes());
  }

  __host__ __device__ int rows() const { return rows_; }

  // The matrix of the same layout that lies `bytes` further on.
  __device__ PackedReader moved(int64_t bytes) const {
    PackedReader next = *this;
    const auto move = [bytes]<typename T>(const T*& pointer) {
      pointer = static_cast<const T*>(static_cast<const void*>(
          static_cast<const std::byte*>(static_cast<const void*>(pointer)) + bytes));
    };
    move(next.data_);
    move(next.codes_);
    move(next.scales_);
    move(next.nested_scales_);
    move(next.zeros_);
    move(next.group_index_);
    return next;
  }

  // Calls emit(r, values) for each of kRows rows in turn; r is a constant once unrolled. Past the
  // matrix's edges it repeats the last row or columns. All 256 threads of a block must call it.
  template <int kRows, typename Emit>
  __device__ void read(int first_row, int col, Emit emit) const {
    col = min(col, cols_ - kVector);
    const auto row_at = [&](int r) { return min(first_row + r, rows_ - 1); };
    if (is_four_bit()) return read_four_bit<kRows>(row_at, col, emit);
    if (layout_.format == Format::Affine) return read_affine<kRows>(row_at, col, emit);
#pragma unroll
    for (int r = 0; r < kRows; ++r)
      emit(r, load8_any(data_, layout_.dtype, int64_t{row_at(r)} * cols_ + col));
  }

 protected:
  __host__ __device__ bool is_four_bit() const {
    return layout_.format == Format::Nf4 || layout_.format == Format::Fp4;
  }

  template <typename T>
  __device__ static T at(const void* array, size_t index) {
    return __ldg(static_cast<const T*>(array) + index);
  }

  __device__ static Floats8 look_up(uint32_t codes, const float* codebook, float scale) {
    // Byte offsets into the codebook, for the even and the odd elements.
    const uint32_t offsets[2] = {(codes >> 2) & 0x3c3c3c3cU, (codes << 2) & 0x3c3c3c3cU};
    Floats8 x;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      x.at[i] = *reinterpret_cast<const float*>(reinterpret_cast<const char*>(codebook) +
                                                __byte_perm(offsets[i % 2], 0, 0x4440 + i / 2)) *
                scale;
    }
    return x;
  }

  template <int kRows, typename RowAt, typename Emit>
  __device__ void read_four_bit(RowAt row_at, int col, Emit emit) const {
    __shared__ float codebook[16];
    __shared__ float scale_map[kNestedBlock];
    const auto& header = *reinterpret_cast<const PackedHeader*>(data_);
    const bool nested = layout_.double_quant;
    uint32_t codes[kRows];
    float scales[kRows];
    uint32_t scale_codes[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const unsigned index = static_cast<unsigned>(row_at(r)) * cols_ + col;
      const unsigned block = index >> group_shift_;
      codes[r] = at<uint32_t>(codes_, index / kVector);
      scales[r] = nested ? at<float>(nested_scales_, block / unsigned{kNestedBlock})
                         : at<float>(scales_, block);
      scale_codes[r] = nested ? at<uint8_t>(scales_, block) : 0;
    }
    const float offset = header.scale_offset;
    const float entry = header.codebook[threadIdx.x % 16];
    scale_map[threadIdx.x] = header.scale_map[threadIdx.x];
    if (threadIdx.x < 16) codebook[threadIdx.x] = entry;
    __syncthreads();

#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      // Two roundings, as in bitsandbytes.
      const float scale =
          nested ? __fmul_rn(scale_map[scale_codes[r]], scales[r]) + offset : scales[r];
      emit(r, look_up(codes[r], codebook, scale));
    }
  }

  __device__ int group_of(int col) const {
    return group_shift_ >= 0 ? col >> group_shift_ : col / static_cast<int>(layout_.group);
  }

  // Eight codes fill `bits` whole bytes. Returns four in each word.
  __device__ uint2 affine_codes(int row, int col) const {
    const int bits = layout_.bits;
    const std::byte* start = codes_ + int64_t{row} * row_bytes_ + col / kVector * bits;
    if (bits == 8) return at<uint2>(start, 0);
    // Three bytes may straddle two words. The scales follow the last row, so both exist.
    const auto address = reinterpret_cast<uintptr_t>(start);
    const auto* words = reinterpret_cast<const uint32_t*>(address & ~uintptr_t{3});
    const uint32_t all =
        __funnelshift_r(__ldg(words), bits == 3 ? __ldg(words + 1) : 0, address % 4 * 8);
    return {all, all >> (4 * bits)};
  }

  __device__ float affine_value(uint2 codes, int i, float scale, int zero) const {
    const int bits = layout_.bits;
    const uint32_t code = ((i < 4 ? codes.x : codes.y) >> (i % 4 * bits)) & ((1U << bits) - 1);
    if (layout_.has_float_codes) {
      // In a half's bits an e4m3 is 256 times too small, subnormal or not.
      const auto half_bits = static_cast<uint16_t>((code & 0x80) << 8 | (code & 0x7f) << 7);
      return __half2float(__ushort_as_half(half_bits)) * 0x1p8F * scale;
    }
    return static_cast<float>(static_cast<int>(code) - zero) * scale;
  }

  template <int kRows, typename RowAt, typename Emit>
  __device__ void read_affine(RowAt row_at, int col, Emit emit) const {
    uint2 codes[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) codes[r] = affine_codes(row_at(r), col);

    if (!layout_.has_group_index && layout_.group % kVector == 0) {
      float scales[kRows];
      int zeros[kRows];
      const int group = group_of(col);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        scales[r] = at<float>(scales_, row_at(r) * groups_per_row_ + group);
        zeros[r] = at<uint16_t>(zeros_, row_at(r) * groups_per_row_ + group);
      }
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        Floats8 x;
#pragma unroll
        for (int i = 0; i < kVector; ++i) x.at[i] = affine_value(codes[r], i, scales[r], zeros[r]);
        emit(r, x);
      }
      return;
    }

    int groups[kVector];
#pragma unroll
    for (int i = 0; i < kVector; ++i)
      groups[i] = layout_.has_group_index ? at<int32_t>(group_index_, col + i) : group_of(col + i);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const unsigned first = row_at(r) * groups_per_row_;
      Floats8 x;
#pragma unroll
      for (int i = 0; i < kVector; ++i)
        x.at[i] = affine_value(codes[r], i, at<float>(scales_, first + groups[i]),
                               at<uint16_t>(zeros_, first + groups[i]));
      emit(r, x);
    }
  }

  PackedLayout layout_;
  const std::byte* data_ = nullptr;
  const std::byte* codes_ = nullptr;
  const void* scales_ = nullptr;
  const float* nested_scales_ = nullptr;
  const uint16_t* zeros_ = nullptr;
  const int32_t* group_index_ = nullptr;
  int rows_ = 0;
  int cols_ = 0;
  int group_shift_ = -1;  // where the group is a power of two
  int groups_per_row_ = 0;
  int row_bytes_ = 0;
};

}  // namespace shardtune::cuda
