#pragma once
// The products of thin_product.cuh in f32 arithmetic, for fp32 runs. X's elements come from
// elements.at(row, col).

#include "backend/cuda/device.cuh"
#include "backend/cuda/thin_jobs.h"

namespace shardtune::cuda {
namespace plain_thin {

inline constexpr int kBlockRows = 512;

template <typename Elements>
__device__ float masked(const ThinTile& tile, const Elements& elements, int64_t row, int col) {
  const bool kept = !tile.dropout.active() || tile.dropout.keeps(tile.dropout.key_of_row(row), col);
  return kept ? elements.at(row, tile.first_col + col) : 0;
}

// A block for each row, and in it a warp for each rank.
template <typename Elements>
__global__ void project(ThinTile tile, Elements elements) {
  await_previous_kernel();
  const int rank = threadIdx.y;
  float sum = 0;
  for (int col = threadIdx.x; rank < tile.ranks && col < tile.cols; col += kWarp) {
    sum += masked(tile, elements, blockIdx.x, col) *
           tile.factor[col * tile.col_step + rank * tile.rank_step];
  }
  sum = reduce_lanes(sum);
  if (threadIdx.x == 0)
    tile.thin_out[int64_t{blockIdx.x} * tile.thin_stride + rank] = sum * tile.scale;
}

// A thread for each column and rank, over a block's rows.
template <typename Elements>
__global__ void accumulate(ThinTile tile, Elements elements, int64_t rows) {
  await_previous_kernel();
  const int rank = threadIdx.y;
  const int col = blockIdx.x * kWarp + threadIdx.x;
  if (col >= tile.cols || rank >= tile.ranks) return;
  const int64_t first_row = int64_t{blockIdx.y} * kBlockRows;
  float sum = 0;
  for (int64_t row = first_row; row < min(rows, first_row + kBlockRows); ++row) {
    sum += masked(tile, elements, row, col) * tile.thin_in[row * tile.thin_stride + rank];
  }
  atomicAdd(tile.factor_grad + col * tile.col_step + rank * tile.rank_step, sum * tile.scale);
}

}  // namespace plain_thin

template <typename Elements>
void run_plain_thin_pass(Stream stream, const std::vector<ThinTile>& tiles,
                         const Elements& elements, int64_t rows) {
  const dim3 threads(kWarp, kThinMultiple);
  for (const ThinTile& tile : tiles) {
    if (tile.thin_out != nullptr)
      launch(stream, plain_thin::project<Elements>, {blocks_for(rows, 1), threads}, tile, elements);
    if (tile.thin_in == nullptr) continue;
    launch(stream, plain_thin::accumulate<Elements>,
           {{blocks_for(tile.cols, kWarp), blocks_for(rows, plain_thin::kBlockRows)}, threads},
           tile, elements, rows);
  }
}

}  // namespace shardtune::cuda
