#pragma once
// LoRA's rank-sized products, in one pass over a wide matrix X. With F [cols, rank] a factor:
//   project     thin_out += scale * X * F
//   accumulate  F's gradient += scale * X^T * thin_in
// X comes from a Source, so the pass can also be the one that computes it. Bandwidth-bound: each
// warp streams 64 columns through its own ring in shared memory, 16 rows a step. Blocks meet
// through f32 atomics, so reruns agree to rounding only.
//
// A Source has `inputs`, of which only the first need be present; the constants kWarps and
// kStages; and, if kComputes, compute(loaded, row, col, is_inside), which returns eight elements of
// X and may store results. Outside the matrix the inputs are zeros, and X must be too.

#include <algorithm>
#include <variant>

#include "backend/cuda/tensor_core.cuh"
#include "backend/cuda/thin_jobs.h"

namespace shardtune::cuda {
namespace thin {

inline constexpr int kStepRows = 16;
inline constexpr int kWarpCols = 64;
inline constexpr int kRowVectors = kWarpCols / kVector;
inline constexpr int kStepVectors = kStepRows * kRowVectors;
inline constexpr int kMostTiles = 12;
inline constexpr int kWarpsPerSm = 16;
static_assert(kThinMultiple == 16);

struct Pass {
  ThinTile tiles[kMostTiles];
  int64_t rows = 0;
  int block_rows = 0;
  const float* thin_in = nullptr;
  float* thin_out = nullptr;
  int64_t thin_stride = 0;
};

// Swizzled, so that neither a row nor a column of vectors meets in one bank.
__device__ inline int slot_of(int row, int vector) {
  return row * kRowVectors + (vector ^ (row % 8));
}

// Clears the elements that dropout drops, and those past an odd width.
template <typename T>
__device__ void mask(const ThinTile& tile, int64_t row, int col, Packed8<T>& x) {
  if (tile.dropout.active()) {
    const uint32_t key = tile.dropout.key_of_row(row);
    const uint32_t thresholds = tile.dropout.threshold() * 0x10001U;
#pragma unroll
    for (int w = 0; w < 4; ++w)
      x.words[w] &= __vcmpgeu2(Dropout::draws(key, col / 2 + w), thresholds);
  }
  const int kept = tile.cols - col;
#pragma unroll
  for (int w = 0; w < 4; ++w)
    x.words[w] &= kept > 2 * w + 1 ? 0xffffffffU : kept > 2 * w ? 0xffffU : 0;
}

// One tile's side of `project`: F's fragments for the warp's columns.
template <typename T>
struct Projector {
  uint2 factor[kWarpCols / 16][2];

  __device__ void load(const ThinTile& tile, int first_col) {
    const auto at = [&](int col, int rank) {
      return col < tile.cols && rank < tile.ranks
                 ? tile.factor[col * tile.col_step + rank * tile.rank_step]
                 : 0;
    };
#pragma unroll
    for (int i = 0; i < kWarpCols / 8; ++i) {
      const int col = first_col + i / 2 * 16 + 2 * lane_pair();
      const int rank = i % 2 * 8 + lane_group();
      factor[i / 2][i % 2] = {pack_pair<T>(at(col, rank), at(col + 1, rank)),
                              pack_pair<T>(at(col + 8, rank), at(col + 9, rank))};
    }
  }

  __device__ void multiply(const uint4 (&x)[kWarpCols / 16], float4* share) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float4 sum{};
#pragma unroll
      for (int i = 0; i < kWarpCols / 16; ++i) mma<T>(sum, x[i], factor[i][half]);
      share[half * kWarp + threadIdx.x % kWarp] = sum;
    }
  }
};

// Adds up the warps' shares of one step, which lie in the order of their fragments.
template <int kWarps>
__device__ void add_shares(const Pass& pass, const ThinTile& tile, int64_t first_row,
                           const float4 (&shares)[kWarps][2 * kWarp]) {
  static_assert(kWarps * kWarp == kStepRows * kThinMultiple);
  float sum = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp)
    sum += reinterpret_cast<const float*>(shares[warp])[threadIdx.x];
  const int lane = threadIdx.x / 4 % kWarp;
  const int64_t row = first_row + lane / 4 + (threadIdx.x & 2) * 4;
  const int rank = threadIdx.x / (4 * kWarp) * 8 + lane % 4 * 2 + (threadIdx.x & 1);
  if (row < pass.rows && rank < tile.ranks)
    atomicAdd(pass.thin_out + row * pass.thin_stride + tile.thin_col + rank, sum * tile.scale);
}

// One step of thin_in, transposed, as a left operand.
template <typename T>
__device__ uint4 load_thin_in(const Pass& pass, const ThinTile& tile, int64_t first_row) {
  const auto pair = [&](int row_half, int rank_half) {
    const int64_t row = first_row + row_half * 8 + 2 * lane_pair();
    const float* from =
        pass.thin_in + row * pass.thin_stride + tile.thin_col + rank_half * 8 + lane_group();
    return pack_pair<T>(row < pass.rows ? from[0] : 0,
                        row + 1 < pass.rows ? from[pass.thin_stride] : 0);
  };
  return {pair(0, 0), pair(0, 1), pair(1, 0), pair(1, 1)};
}

__device__ inline void add_gradient_pair(const ThinTile& tile, int col, int rank, float2 x) {
  if (rank >= tile.ranks || col >= tile.cols) return;
  float* to = tile.factor_grad + col * tile.col_step + rank * tile.rank_step;
#if __CUDA_ARCH__ >= 900
  if (tile.col_step == 1 && tile.rank_step % 2 == 0) {
    atomicAdd(reinterpret_cast<float2*>(to), make_float2(x.x * tile.scale, x.y * tile.scale));
    return;
  }
#endif
  atomicAdd(to, x.x * tile.scale);
  if (col + 1 < tile.cols) atomicAdd(to + tile.col_step, x.y * tile.scale);
}

// One tile's side of `accumulate`: the gradient, transposed, for the warp's columns.
template <typename T>
struct Accumulator {
  float4 sums[kRowVectors] = {};

  __device__ void multiply(uint4 thin_in, const uint4 (&x)[kWarpCols / 16]) {
#pragma unroll
    for (int i = 0; i < kWarpCols / 16; ++i) {
      mma<T>(sums[2 * i], thin_in, {x[i].x, x[i].y});
      mma<T>(sums[2 * i + 1], thin_in, {x[i].z, x[i].w});
    }
  }

  __device__ void finish(const ThinTile& tile, int first_col) const {
#pragma unroll
    for (int i = 0; i < kRowVectors; ++i) {
      const int col = first_col + i * kVector + 2 * lane_pair();
      add_gradient_pair(tile, col, lane_group(), {sums[i].x, sums[i].y});
      add_gradient_pair(tile, col, lane_group() + 8, {sums[i].z, sums[i].w});
    }
  }
};

// Turing's copies are done at once, so a ring would only fill its small shared memory.
template <typename Source>
constexpr int stages_for(int code_version) {
  return code_version < kAmpere ? 1 : Source::kStages;
}

// One warp's columns of X, a step at a time.
template <typename T, typename Source, int kStages>
struct Stripe {
  static constexpr int kInputs = sizeof(Source::inputs) / sizeof(Matrix);
  using Ring = uint4[kStages][kInputs][kStepVectors];

  const Source& source;
  const ThinTile& tile;
  Ring& ring;
  int64_t first_row;
  int rows;
  int first_col;

  // Eight lanes take a row, so that every access covers whole lines.
  template <typename Body>
  __device__ void for_each_vector(int step, Body body) const {
    const int col = first_col + threadIdx.x % kRowVectors * kVector;
#pragma unroll
    for (int i = 0; i < kStepVectors / kWarp; ++i) {
      const int row = i * (kWarp / kRowVectors) + threadIdx.x % kWarp / kRowVectors;
      body(slot_of(row, threadIdx.x % kRowVectors), first_row + step * kStepRows + row, col,
           step * kStepRows + row < rows && col < tile.cols);
    }
  }

  __device__ void request(int step) const {
    auto& stage = ring[step % kStages];
    for_each_vector(step, [&](int slot, int64_t row, int col, bool is_inside) {
#pragma unroll
      for (int i = 0; i < kInputs; ++i) {
        const Matrix& input = source.inputs[i];
        if (i == 0 || input.data)
          copy_async(shared_address(&stage[i][slot]), element<T>(input, row, tile.first_col + col),
                     is_inside);
      }
    });
    commit_copies();
  }

  // Waits for a step, and turns its first input into X.
  __device__ const uint4* receive(int step) const {
    auto& stage = ring[step % kStages];
    await_copies<kStages - 1>();
    const bool masks = tile.dropout.active() || tile.cols % kVector != 0;
    if (Source::kComputes || masks) {
      for_each_vector(step, [&](int slot, int64_t row, int col, bool is_inside) {
        Packed8<T> loaded[kInputs];
#pragma unroll
        for (int i = 0; i < kInputs; ++i)
          loaded[i] = load_packed(reinterpret_cast<const T*>(&stage[i][slot]));
        if constexpr (Source::kComputes) loaded[0] = source.compute(loaded, row, col, is_inside);
        if (masks && is_inside) mask(tile, row, col, loaded[0]);
        store_packed(reinterpret_cast<T*>(&stage[0][slot]), loaded[0]);
      });
    }
    __syncwarp();
    return stage[0];
  }
};

template <bool kTransposed>
__device__ void load_step(const uint4* step, uint4 (&x)[kWarpCols / 16]) {
#pragma unroll
  for (int i = 0; i < kWarpCols / 16; ++i)
    x[i] = load_fragments<kTransposed>(
        shared_address(step + slot_of(threadIdx.x % 16, 2 * i + lane_index() / 16)));
}

template <typename T, typename Source, int kTiles, bool kProject, bool kAccumulate, int kStages>
struct Shared {
  static constexpr int kMostRows = kTiles == 1 && Source::kWarps == 8 ? 512 : 256;
  typename Stripe<T, Source, kStages>::Ring rings[Source::kWarps];
  // Used in turn, so that one barrier between writing and reading them is enough.
  [[no_unique_address]] std::conditional_t<kProject, float4[2][Source::kWarps][2 * kWarp],
                                           std::monostate>
      shares;
  uint4 thin_in[kAccumulate ? kTiles * kMostRows / kStepRows : 1][kWarp];
};

// The grid is the column blocks of each job in turn, by row blocks.
template <typename T, typename Source, int kTiles, bool kProject, bool kAccumulate>
__global__ __launch_bounds__(
    Source::kWarps* kWarp,
    kWarpsPerSm / Source::kWarps) void tensor_core_pass(const __grid_constant__ Pass pass,
                                                        const __grid_constant__ Source source) {
  extern __shared__ __align__(128) uint4 memory[];
  constexpr int kStages = stages_for<Source>(kCodeVersion);
  auto& shared =
      *reinterpret_cast<Shared<T, Source, kTiles, kProject, kAccumulate, kStages>*>(memory);
  constexpr int kBlockCols = Source::kWarps * kWarpCols;
  const ThinTile* tiles = pass.tiles;
  int block_col = blockIdx.x * kBlockCols;
  for (; block_col >= tiles->cols; tiles += kTiles)
    block_col -= static_cast<int>(round_up(tiles->cols, kBlockCols));
  const int warp = threadIdx.x / kWarp;
  const int64_t first_row = int64_t{blockIdx.y} * pass.block_rows;
  const int rows = static_cast<int>(min(int64_t{pass.block_rows}, pass.rows - first_row));
  const int steps = (rows + kStepRows - 1) / kStepRows;
  const Stripe<T, Source, kStages> stripe{source,    tiles[0], shared.rings[warp],
                                          first_row, rows,     block_col + warp * kWarpCols};

  await_previous_kernel();
  for (int step = 0; step < kStages; ++step) stripe.request(step);
  Projector<T> projectors[kTiles];
  Accumulator<T> accumulators[kTiles];
#pragma unroll
  for (int t = 0; t < kTiles; ++t) {
    if constexpr (kProject) projectors[t].load(tiles[t], stripe.first_col);
    for (int step = warp; kAccumulate && step < steps; step += Source::kWarps) {
      shared.thin_in[step * kTiles + t][threadIdx.x % kWarp] =
          load_thin_in<T>(pass, tiles[t], first_row + step * kStepRows);
    }
  }
  __syncthreads();

  for (int step = 0; step < steps; ++step) {
    const uint4* arrived = stripe.receive(step);
    uint4 x[kWarpCols / 16];
    if constexpr (kAccumulate) {
      load_step<true>(arrived, x);
#pragma unroll
      for (int t = 0; t < kTiles; ++t)
        accumulators[t].multiply(shared.thin_in[step * kTiles + t][threadIdx.x % kWarp], x);
    }
    if constexpr (kProject) load_step<false>(arrived, x);
    __syncwarp();
    stripe.request(step + kStages);
    if constexpr (kProject) {
#pragma unroll
      for (int t = 0; t < kTiles; ++t) {
        auto& shares = shared.shares[(step * kTiles + t) % 2];
        projectors[t].multiply(x, shares[warp]);
        __syncthreads();
        add_shares(pass, tiles[t], first_row + step * kStepRows, shares);
      }
    }
  }
  await_copies<0>();
#pragma unroll
  for (int t = 0; kAccumulate && t < kTiles; ++t)
    accumulators[t].finish(tiles[t], stripe.first_col);
}

inline Pass pass_between(Matrix thin_in, Matrix thin_out) {
  const Matrix& either = thin_out ? thin_out : thin_in;
  return {.rows = either.rows,
          .thin_in = thin_in.as<float>(),
          .thin_out = thin_out.as<float>(),
          .thin_stride = either.stride};
}

}  // namespace thin

// Either thin matrix is empty if its product is not wanted. thin_out is cleared first.
template <typename T, int kTiles, bool kProject, bool kAccumulate, typename Source>
void run_thin_pass(Stream stream, const std::vector<ThinTile>& tiles, const Source& source,
                   Matrix thin_in, Matrix thin_out) {
  static_assert(thin::kMostTiles % kTiles == 0);
  using Shared =
      thin::Shared<T, Source, kTiles, kProject, kAccumulate, thin::stages_for<Source>(kAmpere)>;
  using TuringShared =
      thin::Shared<T, Source, kTiles, kProject, kAccumulate, thin::stages_for<Source>(kTuring)>;
  static_assert(sizeof(Shared) <= kConsumerRoomKib * kKiB &&
                sizeof(TuringShared) <= kTuringRoomKib * kKiB);
  const Card& card = current_card();
  const size_t shared_bytes = card.code_version < kAmpere ? sizeof(TuringShared) : sizeof(Shared);
  const auto kernel = thin::tensor_core_pass<T, Source, kTiles, kProject, kAccumulate>;
  allow_shared_bytes(reinterpret_cast<const void*>(kernel), shared_bytes);
  int per_sm = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_sm, kernel, Source::kWarps * kWarp,
                                                      shared_bytes),
        "sizing a grid");

  thin::Pass pass = thin::pass_between(thin_in, thin_out);
  if constexpr (kProject) clear(stream, thin_out);
  for (size_t first = 0; first < tiles.size(); first += thin::kMostTiles) {
    const size_t count = std::min<size_t>(thin::kMostTiles, tiles.size() - first);
    std::copy_n(tiles.begin() + first, count, pass.tiles);
    unsigned across = 0;
    for (size_t i = 0; i < count; i += kTiles)
      across += blocks_for(pass.tiles[i].cols, Source::kWarps * thin::kWarpCols);
    pass.block_rows = choose_block_rows(pass.rows, across, int64_t{per_sm} * card.multiprocessors,
                                        thin::kStepRows, Shared::kMostRows);
    launch(stream, kernel,
           {{across, blocks_for(pass.rows, pass.block_rows)}, Source::kWarps * kWarp, shared_bytes},
           pass, source);
  }
}

}  // namespace shardtune::cuda
