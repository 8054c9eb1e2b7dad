#pragma once
// What one warp does in LoRA's rank-sized products: 16 rows by 64 columns of a wide matrix X,
// against 16 ranks of a factor F.
//
// A sum may run in any order, so columns and ranks are dealt to the lanes as memory likes it. A
// lane holds four vectors of X: eight neighbouring columns in each half of the 64, of the rows
// lane_group() and lane_group() + 8. Of F it holds those columns, of ranks 2 * lane_group() and
// the next.

#include "backend/cuda/tensor_core.cuh"
#include "backend/cuda/thin_jobs.h"

namespace shardtune::cuda::thin {

inline constexpr int kStepRows = 16;
inline constexpr int kWarpCols = 64;
inline constexpr int kLaneVectors = 4;
inline constexpr int kWords = kVector / 2;
static_assert(kThinMultiple == 16);

// Where a lane's vector lies among the warp's rows and columns.
__device__ inline int row_of(int vector) { return vector % 2 * 8 + lane_group(); }
__device__ inline int col_of(int vector) { return vector / 2 * 32 + lane_pair() * kVector; }

// Where a warp's step lies in the matrix.
struct Place {
  int first_row;
  int rows_left;
  int first_col;
  int cols;

  __device__ bool has(int vector) const {
    return row_of(vector) < rows_left && first_col + col_of(vector) < cols;
  }
  template <typename T>
  __device__ T* in(const Matrix& matrix, int vector) const {
    T* top = static_cast<T*>(matrix.data) + first_col + col_of(0);
    return below(top, first_row + row_of(vector), matrix.stride) + vector / 2 * 32;
  }
};

template <typename T>
using Piece = Packed8<T>[kLaneVectors];

template <typename Body>
__device__ __forceinline__ void for_each_word(Body body) {
#pragma unroll
  for (int i = 0; i < kLaneVectors * kWords; ++i) body(i / kWords, i % kWords);
}

// The two halves of Dropout::draws(). The hash's first step is taken on each key alone, which lets
// the compiler lift it out of the loops.
__host__ __device__ constexpr uint2 draws_of_pair(uint32_t row_key, uint32_t pair) {
  const uint32_t pair_key = pair * 0x9e3779b9U;
  uint32_t x = ((row_key ^ row_key >> 16) ^ (pair_key ^ pair_key >> 16)) * 0x7feb352dU;
  x = (x ^ x >> 15) * 0x846ca68bU;
  return {(x ^ x >> 16) & 0xffff, x >> 16};
}
static_assert((draws_of_pair(0xdeadbeef, 77).x | draws_of_pair(0xdeadbeef, 77).y << 16) ==
              Dropout::draws(0xdeadbeef, 77));

// A draw that is kept leaves a negative difference, whose upper half is all ones.
__device__ inline uint32_t mask_of_pair(const Dropout& dropout, uint32_t row_key, int col) {
  const uint2 draws = draws_of_pair(row_key, col / 2U);
  const uint32_t last_dropped = dropout.threshold() - 1;
  return __byte_perm(last_dropped - draws.x, last_dropped - draws.y, 0x7632);
}

// F for a warp's columns. Vector v has the columns of X's vector v, and rank 2 * group + v % 2.
template <typename T>
__device__ void load_factor(const ThinTile& tile, int first_col, Piece<T>& factor) {
#pragma unroll
  for (int v = 0; v < kLaneVectors; ++v) {
    const int rank = 2 * lane_group() + v % 2;
    const int col = first_col + col_of(v);
    const int inside = rank < tile.ranks ? tile.cols - col : 0;
    const float* from = tile.factor + col * tile.col_step + rank * tile.rank_step;
    Floats8 x{};
    if (tile.col_step == 1 && inside >= kVector) {
      x = load8(from);
    } else {
#pragma unroll
      for (int i = 0; i < kVector; ++i) x.at[i] = i < inside ? from[i * tile.col_step] : 0;
    }
    factor[v] = pack8<T>(x);
  }
}

// A warp's share of X * F: for each row, eight pairs of ranks, rounded to T. The rows lie in the
// order in which the lanes hold them.
struct Share {
  static constexpr int kPairsInRow = kThinMultiple / 2;
  static constexpr int kPairs = kStepRows * kPairsInRow;
  uint32_t pairs[kPairs];

  __device__ static int row_of_pair(unsigned index) {
    return index / 64 * 8 + index / 32 % 2 + index / kPairsInRow % 4 * 2;
  }

  template <typename T>
  __device__ void project(const Piece<T>& x, const Piece<T>& factor) {
    float4 sums[2] = {};
#pragma unroll
    for (int i = 0; i < kWarpCols / 16; ++i) {
      const int v = i / 2 * 2;
      const int w = i % 2 * 2;
      const uint4 left{factor[v].words[w], factor[v + 1].words[w], factor[v].words[w + 1],
                       factor[v + 1].words[w + 1]};
      mma<T>(sums[0], left, {x[v].words[w], x[v].words[w + 1]});
      mma<T>(sums[1], left, {x[v + 1].words[w], x[v + 1].words[w + 1]});
    }
    uint32_t* to = pairs + lane_pair() * kPairsInRow + lane_group();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      to[64 * half] = pack_pair<T>(sums[half].x, sums[half].z);
      to[64 * half + 32] = pack_pair<T>(sums[half].y, sums[half].w);
    }
  }
};

// 16 rows of a thin matrix, swizzled so that reading down a column meets no bank twice.
struct ThinRows {
  static constexpr int kChunks = kStepRows * kThinMultiple / 4;
  float4 chunks[kChunks];

  __device__ static int slot_of(int chunk) { return chunk ^ (chunk / 8 % 4 * 2); }

  template <typename T>
  __device__ uint4 transposed() const {
    const auto at = [&](int row) {
      const float4& chunk = chunks[slot_of((row + 2 * lane_pair()) * 4 + lane_group() / 2)];
      return reinterpret_cast<const float2*>(&chunk)[lane_group() % 2];
    };
    const float2 rows[] = {at(0), at(1), at(8), at(9)};
    return {pack_pair<T>(rows[0].x, rows[1].x), pack_pair<T>(rows[0].y, rows[1].y),
            pack_pair<T>(rows[2].x, rows[3].x), pack_pair<T>(rows[2].y, rows[3].y)};
  }
};

// X^T * thin, for a warp's columns.
struct Gradient {
  using Scratch = float[kThinMultiple][kWarpCols + 1];
  float4 sums[2][kWords] = {};

  // Each word of `turned` has been through transpose_fragment().
  template <typename T>
  __device__ void add(const ThinRows& thin, const Piece<T>& turned) {
    const uint4 left = thin.transposed<T>();
    for_each_word([&](int v, int w) {
      if (v % 2 == 0) mma<T>(sums[v / 2][w], left, {turned[v].words[w], turned[v + 1].words[w]});
    });
  }

  // By way of shared memory, so that a warp's atomics are neighbours however F is laid out.
  __device__ void finish(const ThinTile& tile, int first_col, Scratch& scratch) const {
    __syncwarp();
    for_each_word([&](int v, int w) {
      const float4& sum = sums[v / 2][w];
      float* to = &scratch[2 * lane_group() + v % 2][col_of(v) + 2 * w];
      to[0] = v % 2 == 0 ? sum.x : sum.z;
      to[1] = v % 2 == 0 ? sum.y : sum.w;
    });
    __syncwarp();
#pragma unroll 8
    for (unsigned i = lane_index(); i < kThinMultiple * kWarpCols; i += kWarp) {
      const int rank = tile.col_step == 1 ? i / kWarpCols : i % unsigned{kThinMultiple};
      const int col = tile.col_step == 1 ? i % kWarpCols : i / unsigned{kThinMultiple};
      if (rank < tile.ranks && first_col + col < tile.cols) {
        atomicAdd(tile.factor_grad + (first_col + col) * tile.col_step + rank * tile.rank_step,
                  scratch[rank][col] * tile.scale);
      }
    }
  }
};

}  // namespace shardtune::cuda::thin
