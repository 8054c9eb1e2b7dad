#pragma once
// Reads packed matrices in runs of kRunCols columns that have one scale; see are_made_of_runs. A
// run is loaded long before it is decoded, eight columns at a time.

#include "backend/cuda/packed.cuh"
#include "backend/cuda/tensor_core.cuh"

namespace shardtune::cuda::few_rows {

inline constexpr int kRunVectors = kRunCols / kVector;

// Asks for the bytes that follow too, since memory is slow at pieces as short as a run.
__device__ inline uint4 load_ahead(const void* from) {
  uint4 x;
  if constexpr (kCodeVersion >= kAmpere) {
    asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                 : "l"(from));
  } else {
    x = __ldg(static_cast<const uint4*>(from));
  }
  return x;
}

// A reader's Tables lie in shared memory; all threads of a block fill them, ahead of a barrier.
// settle() does the further loads that a run's own call for. This base needs neither.
class PlainRuns : public PackedReader {
 public:
  using PackedReader::PackedReader;

  struct Tables {};
  template <typename T>
  __device__ void fill(Tables& /*tables*/) const {}
  template <typename T, typename Run>
  __device__ Run settle(const Run& run) const {
    return run;
  }
};

// Decoding is most of the work here, so a byte's two values come from one lookup, and are scaled
// in 16 bits. That rounds them twice more than training does.
class FourBitRuns : public PackedReader {
 public:
  using PackedReader::PackedReader;

  struct Tables {
    uint32_t pairs[256][kWarp];  // a copy in each lane's own bank
  };
  struct Run {
    uint4 codes;
    float scale;
    uint32_t scale_code;
  };
  struct Settled {
    uint32_t codes[kRunVectors];
    uint32_t scales;
  };

  template <typename T>
  __device__ void fill(Tables& tables) const {
#pragma unroll 1
    for (int byte = threadIdx.x; byte < 256; byte += blockDim.x) {
      const uint32_t pair =
          pack_pair<T>(__ldg(header().codebook + byte / 16), __ldg(header().codebook + byte % 16));
#pragma unroll
      for (int i = 0; i < kWarp / 4; ++i)
        reinterpret_cast<uint4*>(tables.pairs[byte])[(byte + i) % 8] = {pair, pair, pair, pair};
    }
  }

  __device__ Run load(int row, int col) const {
    const unsigned index = static_cast<unsigned>(row) * cols_ + col;
    const unsigned block = index >> group_shift_;
    const bool nested = layout_.double_quant;
    return {load_ahead(codes_ + index / 2),
            at<float>(nested ? nested_scales_ : scales_,
                      nested ? block / unsigned{kNestedBlock} : block),
            nested ? at<uint8_t>(scales_, block) : 0U};
  }

  template <typename T>
  __device__ Settled settle(const Run& run) const {
    const float offset = at<float>(&header().scale_offset, 0);
    const float scale = layout_.double_quant
                            ? at<float>(header().scale_map, run.scale_code) * run.scale + offset
                            : run.scale;
    Settled settled{{run.codes.x, run.codes.y, run.codes.z, run.codes.w},
                    pack_pair<T>(scale, scale)};
    // Left for later, this would wait for the next run's loads too.
    asm volatile("" : "+r"(settled.scales));
    return settled;
  }

  template <typename T>
  __device__ Packed8<T> decode(const Settled& run, int vector, const Tables& tables) const {
    using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
    const uint32_t own_bank = shared_address(&tables.pairs[0][lane_index()]);
    Packed8<T> x;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // One instruction picks the byte and turns it into an address.
      const uint32_t entry =
          __dp4a(run.codes[vector], unsigned{sizeof(tables.pairs[0])} << 8 * i, own_bank);
      reinterpret_cast<Pair&>(x.words[i]) =
          *static_cast<const Pair*>(__cvta_shared_to_generic(entry)) *
          reinterpret_cast<const Pair&>(run.scales);
    }
    return x;
  }

 private:
  __device__ const PackedHeader& header() const {
    return *reinterpret_cast<const PackedHeader*>(data_);
  }
};

class AffineRuns : public PlainRuns {
 public:
  using PlainRuns::PlainRuns;

  struct Run {
    uint2 codes[kRunVectors];
    float scale;
    int zero;
  };

  __device__ const void* address(int row, int col) const {
    return codes_ + int64_t{row} * row_bytes_ + col / kVector * layout_.bits;
  }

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
class DenseRuns : public PlainRuns {
 public:
  using PlainRuns::PlainRuns;

  struct Run {
    uint4 vectors[kRunVectors];
  };

  __device__ const void* address(int row, int col) const {
    return data_ + (int64_t{row} * cols_ + col) * 2;
  }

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

}  // namespace shardtune::cuda::few_rows
