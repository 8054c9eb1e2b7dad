// The second kernel of problem.cuh.

#include "backend/cuda/few_rows/problem.cuh"

namespace shardtune::cuda::few_rows {
namespace {

constexpr int kWarps = 4;
// Few registers, so that its blocks can wait beside those of the product.
constexpr int kBlocksAtOnce = 7;
constexpr int kLoadsAtOnce = 8;
constexpr int kLaneFeatures = 4;
constexpr int kBlockCols = kLaneFeatures * kWarp;

__device__ void add_scaled(float4& sum, float factor, float4 x) {
  sum = {sum.x + factor * x.x, sum.y + factor * x.y, sum.z + factor * x.z, sum.w + factor * x.w};
}

// A warp's rows of the shares. A lane sums four features, and one rank.
template <int kRows>
struct Totals {
  float4 features[kRows] = {};
  float ranks[kRows] = {};

  // Either column is negative if it is not wanted.
  __device__ void add_shares(const Problem& problem, int first_row, int col, int rank_col) {
    constexpr int kAtOnce = kLoadsAtOnce / kRows;
    const int rows = static_cast<int>(problem.x.rows);
    const float* shares[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r)
      shares[r] = problem.shares + min(first_row + r, rows - 1) * problem.share_stride;
    const int step = rows * problem.share_stride;
#pragma unroll 1
    for (int left = problem.splits; left > 0; left -= kAtOnce) {
#pragma unroll
      for (int i = 0; i < kAtOnce * kRows; ++i) {
        const int r = i % kRows;
        const bool is_there = i / kRows < left;
        add_scaled(
            features[r], 1,
            is_there && col >= 0 ? *reinterpret_cast<const float4*>(shares[r] + col) : float4{});
        ranks[r] += is_there && rank_col >= 0 ? shares[r][rank_col] : 0;
        shares[r] += step;
      }
    }
  }
};

// The grid is features by rows.
template <typename T, int kRows>
__global__ __launch_bounds__(kWarps* kWarp, kBlocksAtOnce) void write_totals(
    const __grid_constant__ Problem problem) {
  __shared__ __align__(16) float b[kThinMultiple][kBlockCols + 4];
  const int first_col = blockIdx.x * kBlockCols;
  const Part part = problem.parts[problem.part_of(first_col, &Part::first_share_col)];
  const int lora_rank = static_cast<int>(part.adapter.lora_rank);
  const int first_feature = first_col - part.first_share_col;
  const int feature = first_feature + lane_index() * kLaneFeatures;
  const int first_row = (blockIdx.y * kWarps + threadIdx.x / kWarp) * kRows;
  const int rank = threadIdx.x % kThinMultiple;
  const auto is_mine = [&](int r) {
    return feature < part.features && first_row + r < problem.x.rows;
  };
  const auto four_of = [&](const Matrix& matrix, int r) {
    return reinterpret_cast<uint2*>(element<T>(matrix, first_row + r, part.first_col + feature));
  };
  const auto stage_b = [&](int first_rank) {
    constexpr int kLines = kWarps * kWarp / kThinMultiple;
#pragma unroll
    for (int i = 0; i < kBlockCols / kLines; ++i) {
      const int line = i * kLines + threadIdx.x / kThinMultiple;
      const int index = (first_feature + line) * lora_rank + first_rank + rank;
      const bool is_inside = first_feature + line < part.features && first_rank + rank < lora_rank;
      b[rank][line] = is_inside ? part.adapter.scale * __ldg(part.adapter.b + index) : 0;
    }
    __syncthreads();
  };
  const auto bias = [&](int f) {
    return part.bias != nullptr && feature + f < part.features ? part.bias[feature + f] : 0;
  };
  const float4 biases{bias(0), bias(1), bias(2), bias(3)};
  stage_b(0);
  await_previous_kernel();

  uint2 addends[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r)
    addends[r] =
        problem.addend.data != nullptr && is_mine(r) ? *four_of(problem.addend, r) : uint2{};

  // Each turn takes sixteen ranks, and the first one the product too.
  Totals<kRows> totals;
#pragma unroll 1
  for (int first = 0; first == 0 || first < lora_rank; first += kThinMultiple) {
    if (first > 0) {
      __syncthreads();
      stage_b(first);
    }
    totals.add_shares(
        problem, first_row, first == 0 ? first_col + lane_index() * kLaneFeatures : -1,
        lora_rank > 0 ? problem.col_of_ranks(part.first_rank_block) + first + rank : -1);
#pragma unroll 4
    for (int other = 0; other < kThinMultiple; ++other) {
      const float4 column = reinterpret_cast<const float4*>(b[other])[lane_index()];
#pragma unroll
      for (int r = 0; r < kRows; ++r)
        add_scaled(totals.features[r], __shfl_sync(kAllLanes, totals.ranks[r], other), column);
    }
#pragma unroll
    for (float& sum : totals.ranks) sum = 0;
  }

#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    float4& sum = totals.features[r];
    add_scaled(sum, 1, biases);
    const float2 low = unpack_pair<T>(addends[r].x);
    const float2 high = unpack_pair<T>(addends[r].y);
    if (is_mine(r)) {
      *four_of(problem.out, r) = {pack_pair<T>(sum.x + low.x, sum.y + low.y),
                                  pack_pair<T>(sum.z + high.x, sum.w + high.y)};
    }
  }
}

}  // namespace

void add_up(Stream stream, const Problem& problem) {
  // Many splits need many warps to wait for them, and with few it pays to share B among rows.
  const int rows = problem.splits > 2 || problem.x.rows <= kWarps * 4 ? 1 : 4;
  const Grid grid{
      dim3(problem.share_cols_of_parts / kBlockCols, blocks_for(problem.x.rows, kWarps * rows)),
      kWarps * kWarp};
  with_half_type(problem.x.dtype, [&]<typename T>(T) {
    launch(stream, rows == 1 ? write_totals<T, 1> : write_totals<T, 4>, grid, problem);
  });
}

}  // namespace shardtune::cuda::few_rows
