// The gradient of a factor of LoRA, for every expert. A block takes some columns of one expert and
// sums over all of its rows, so it needs no atomics. Reading the wide rows bounds it.

#include "backend/cuda/tiles.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kStep = 64;
constexpr int kRanks = 64;
constexpr int kWarpCols = 32;
constexpr int kCols = kThreads / kWarp * kWarpCols;

struct Job {
  Routes routes;
  Matrix thin;
  ExpertRows wide;
  ExpertFactor gradient;
};

template <typename T>
__device__ void sum_on_tensor_cores(const Job& job) {
  __shared__ TileBytes<kStep, kRanks> thin;
  __shared__ TileBytes<kStep, kCols> wide;
  const int expert = blockIdx.z;
  const int first_rank = blockIdx.y * kRanks;
  const int ranks = static_cast<int>(job.gradient.lora_rank) - first_rank;
  const int first_col = blockIdx.x * kCols;
  const int warp_col = threadIdx.x / kWarp * kWarpCols;
  const int begin = job.routes.offsets()[expert];
  const int end = job.routes.offsets()[expert + 1];
  if (begin == end) return;

  Sums<16, kWarpCols> sums[kRanks / 16] = {};
  for (int first = begin; first < end; first += kStep) {
    __syncthreads();
    Fetch<kStep, kCols, kThreads> fetch;
    fetch.gather(
        [&](int, int row, int col) {
          if (first + row >= end || first_col + col >= job.gradient.cols)
            return static_cast<T*>(nullptr);
          return element<T>(job.wide.matrix, job.wide.row_for(job.routes, first + row),
                            first_col + col);
        },
        wide);
    copy_tile<kThreads>(Rows<T>(job.thin, first, end - first, 0, job.thin.cols).from(0, first_rank),
                        thin);
    fetch.finish(wide);
    __syncthreads();
#pragma unroll
    for (int m = 0; m < kRanks / 16; ++m) {
      if (16 * m >= ranks) break;
#pragma unroll
      for (int k = 0; k < kStep; k += 16) {
        add_weighted_rows<T>(sums[m], weights_in<16, true>(Place(thin).moved(k, 2 * m)),
                             Place(wide).moved(k, warp_col / kVector));
      }
    }
  }
#pragma unroll
  for (int m = 0; m < kRanks / 16; ++m) {
    sums[m].for_each([&](float sum, int r, int c) {
      const int rank = 16 * m + lane_group() + sums[m].row_of(r);
      const int col = first_col + warp_col + 2 * lane_pair() + sums[m].col_of(c);
      if (c % 2 != 0 || rank >= ranks || col >= job.gradient.cols) return;
      auto& pair = *reinterpret_cast<float2*>(job.gradient.row(expert, first_rank + rank) + col);
      pair = {pair.x + sum, pair.y + sums[m](r, c + 1)};
    });
  }
}

// A thread takes a column.
__device__ void sum_plainly(const Job& job) {
  const int expert = blockIdx.z;
  const int col = blockIdx.x * kCols + threadIdx.x;
  const int end_rank = min(static_cast<int>(job.gradient.lora_rank), (blockIdx.y + 1) * kRanks);
  for (int rank = blockIdx.y * kRanks; rank < end_rank && col < job.gradient.cols; ++rank) {
    float sum = 0;
    for (int row = job.routes.offsets()[expert]; row < job.routes.offsets()[expert + 1]; ++row) {
      sum += *element<float>(job.thin, row, rank) *
             *element<float>(job.wide.matrix, job.wide.row_for(job.routes, row), col);
    }
    job.gradient.row(expert, rank)[col] += sum;
  }
}

template <typename T>
__global__ __launch_bounds__(kThreads) void sum_gradient(const __grid_constant__ Job job) {
  await_previous_kernel();
  if constexpr (std::is_same_v<T, float>) {
    sum_plainly(job);
  } else {
    sum_on_tensor_cores<T>(job);
  }
}

}  // namespace

void expert_lora_gradient(Stream stream, const Routes& routes, Matrix thin, const ExpertRows& wide,
                          const ExpertFactor& gradient) {
  static_assert(kCols == kThreads);
  const Grid grid{{blocks_for(gradient.cols, kCols), blocks_for(gradient.lora_rank, kRanks),
                   blocks_for(routes.experts, 1)},
                  kThreads};
  with_type(thin.dtype, [&]<typename T>(T) {
    launch(stream, sum_gradient<T>, grid, Job{routes, thin, wide, gradient});
  });
}

}  // namespace shardtune::cuda
