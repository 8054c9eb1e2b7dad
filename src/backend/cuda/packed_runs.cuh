#pragma once
// Reads packed matrices in runs of kRunCols columns that have one scale; see is_made_of_runs. A run
// is loaded long before it is decoded, eight columns at a time, to the values of packed.cuh.

#include "backend/cuda/packed.cuh"

namespace shardtune::cuda {

inline constexpr int kRunVectors = kRunCols / kVector;

// Each reader's Tables lie in shared memory. All threads of a block fill them, ahead of a barrier.

class FourBitRuns : public PackedReader {
 public:
  using PackedReader::PackedReader;

  struct Tables {
    float codebook[16];
    float scale_map[kNestedBlock];
    float scale_offset;
  };
  struct Run {
    uint32_t codes[kRunVectors];
    float scale;
    uint32_t scale_code;
  };

  __device__ void fill(Tables& tables) const {
    const auto& header = *reinterpret_cast<const PackedHeader*>(data_);
    for (int i = threadIdx.x; i < kNestedBlock; i += blockDim.x)
      tables.scale_map[i] = header.scale_map[i];
    if (threadIdx.x < 16) tables.codebook[threadIdx.x] = header.codebook[threadIdx.x];
    if (threadIdx.x == 0) tables.scale_offset = header.scale_offset;
  }

  __device__ Run load(int row, int col) const {
    const unsigned index = static_cast<unsigned>(row) * cols_ + col;
    const unsigned block = index >> group_shift_;
    const uint4 codes = at<uint4>(codes_, index / kRunCols);
    const bool nested = layout_.double_quant;
    return {{codes.x, codes.y, codes.z, codes.w},
            nested ? at<float>(nested_scales_, block / unsigned{kNestedBlock})
                   : at<float>(scales_, block),
            nested ? at<uint8_t>(scales_, block) : 0U};
  }

  template <typename T>
  __device__ Packed8<T> decode(const Run& run, int vector, const Tables& tables) const {
    const float scale =
        layout_.double_quant
            ? __fmul_rn(tables.scale_map[run.scale_code], run.scale) + tables.scale_offset
            : run.scale;
    return pack8<T>(look_up(run.codes[vector], tables.codebook, scale));
  }
};

class AffineRuns : public PackedReader {
 public:
  using PackedReader::PackedReader;

  struct Tables {};
  struct Run {
    uint2 codes[kRunVectors];
    float scale;
    int zero;
  };

  __device__ void fill(Tables& /*tables*/) const {}

  __device__ Run load(int row, int col) const {
    const int group = row * groups_per_row_ + group_of(col);
    Run run{.scale = at<float>(scales_, group), .zero = at<uint16_t>(zeros_, group)};
#pragma unroll
    for (int vector = 0; vector < kRunVectors; ++vector)
      run.codes[vector] = affine_codes(row, col + vector * kVector);
    return run;
  }

  template <typename T>
  __device__ Packed8<T> decode(const Run& run, int vector, const Tables& /*tables*/) const {
    Floats8 x;
#pragma unroll
    for (int i = 0; i < kVector; ++i)
      x.at[i] = affine_value(run.codes[vector], i, run.scale, run.zero);
    return pack8<T>(x);
  }
};

// Of the activations' own 16-bit type.
class DenseRuns : public PackedReader {
 public:
  using PackedReader::PackedReader;

  struct Tables {};
  struct Run {
    uint4 vectors[kRunVectors];
  };

  __device__ void fill(Tables& /*tables*/) const {}

  __device__ Run load(int row, int col) const {
    Run run;
#pragma unroll
    for (int vector = 0; vector < kRunVectors; ++vector)
      run.vectors[vector] = at<uint4>(data_, (int64_t{row} * cols_ + col) / kVector + vector);
    return run;
  }

  template <typename T>
  __device__ Packed8<T> decode(const Run& run, int vector, const Tables& /*tables*/) const {
    const uint4& x = run.vectors[vector];
    return {{x.x, x.y, x.z, x.w}};
  }
};

}  // namespace shardtune::cuda
