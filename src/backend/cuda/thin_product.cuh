#pragma once
// LoRA's rank-sized products, in one pass over a wide matrix X. With F [cols, rank] a factor:
//   project     thin_out += scale * X * F
//   accumulate  F's gradient += scale * X^T * thin_in
// A Source yields X, so the pass can also be the one that computes it. Both are bandwidth-bound,
// so X goes from global memory straight into tensor-core fragments, 16 bytes a load: a sum's order
// is free, and F's columns are permuted to match. Blocks meet through f32 atomics, so reruns agree
// to rounding only. fp32 has plain kernels at the end of this file.

#include <algorithm>
#include <vector>

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {

// Up to kThinMultiple ranks of one adapter, over a range of X's columns.
struct ThinJob {
  int first_col = 0;
  int cols = 0;
  int thin_col = 0;
  int ranks = 0;
  const float* factor = nullptr;
  float* factor_grad = nullptr;
  int col_step = 0;  // F[col, j] lies at col * col_step + j * rank_step.
  int rank_step = 0;
  float scale = 1;
  Dropout dropout;
  int blocks = 0;  // across its columns
};

inline constexpr int kMostThinJobs = 8;

struct ThinPass {
  ThinJob jobs[kMostThinJobs];
  int64_t rows = 0;
  int rows_per_block = 0;
  const float* thin_in = nullptr;
  float* thin_out = nullptr;
  int64_t thin_stride = 0;
};

namespace thin {

inline constexpr int kWarps = 8;
inline constexpr int kThreads = kWarps * kWarp;
inline constexpr int kBlocksPerSm = 2;
inline constexpr int kStepRows = 16;
inline constexpr int kHalves = 2;  // of a warp's columns, of a step's rows, and of the ranks
inline constexpr int kHalfCols = 4 * kVector;
inline constexpr int kBlockCols = kWarps * kHalves * kHalfCols;
inline constexpr int kMostBlockRows = 512;
static_assert(kThinMultiple == 16 && kThreads == kStepRows * kThinMultiple);

template <typename T>
__device__ void mma(float (&sum)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                    uint32_t b0, uint32_t b1) {
  if constexpr (std::is_same_v<T, __half>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
        "{%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
  }
}

__device__ inline uint32_t transpose_8x8(uint32_t word) {
  uint32_t turned;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(turned) : "r"(word));
  return turned;
}

// A lane holds eight columns of rows `group` and `group + 8`, in each half of its warp's columns.
// In F and its gradient it holds the same columns, of ranks `group` and `group + 8`.
__device__ inline int lane_group() { return threadIdx.x % kWarp / 4; }
__device__ inline int lane_in_group() { return threadIdx.x % 4; }

template <typename T>
__device__ Packed8<T> load_factor(const ThinJob& job, int col, int rank) {
  Floats8 x{};
  if (rank >= job.ranks || col >= job.cols) return pack8<T>(x);
  const float* from = job.factor + int64_t{col} * job.col_step + int64_t{rank} * job.rank_step;
  if (job.col_step == 1 && job.rank_step % kVector == 0) return pack8<T>(load8(from));
#pragma unroll
  for (int i = 0; i < kVector; ++i) x.at[i] = col + i < job.cols ? from[i * job.col_step] : 0;
  return pack8<T>(x);
}

__device__ inline void add_factor_grad(const ThinJob& job, int col, int rank, const Floats8& x) {
  if (rank >= job.ranks || col >= job.cols) return;
  float* to = job.factor_grad + int64_t{col} * job.col_step + int64_t{rank} * job.rank_step;
#if __CUDA_ARCH__ >= 900
  if (job.col_step == 1 && job.rank_step % kVector == 0) {
    atomicAdd(reinterpret_cast<float4*>(to), make_float4(x.at[0], x.at[1], x.at[2], x.at[3]));
    atomicAdd(reinterpret_cast<float4*>(to) + 1, make_float4(x.at[4], x.at[5], x.at[6], x.at[7]));
    return;
  }
#endif
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    if (col + i < job.cols) atomicAdd(to + i * job.col_step, x.at[i]);
  }
}

// Clears the elements that dropout drops, and those past an odd width.
template <typename T>
__device__ void mask(const ThinJob& job, int64_t row, int col, Packed8<T>& x) {
  if (job.dropout.active()) {
    const uint32_t key = job.dropout.key_of_row(row);
    const uint32_t thresholds = job.dropout.threshold() * 0x10001U;
#pragma unroll
    for (int w = 0; w < 4; ++w)
      x.words[w] &= __vcmpgeu2(Dropout::draws(key, col / 2 + w), thresholds);
  }
  if (const int kept = job.cols - col; kept < kVector) {
#pragma unroll
    for (int w = 0; w < 4; ++w)
      x.words[w] &= kept > 2 * w + 1 ? 0xffffffffU : kept > 2 * w ? 0xffffU : 0;
  }
}

// thin_in's rows as the A operand of each step: its transpose, rounded to T.
template <typename T>
__device__ void stage_thin_in(const ThinPass& pass, const ThinJob& job, int64_t first_row,
                              int steps, uint4 (*staged)[kWarp]) {
  for (int step = threadIdx.x / kWarp; step < steps; step += kWarps) {
    const auto pair = [&](int row_half, int rank_half) {
      const int64_t row = first_row + step * kStepRows + row_half * 8 + 2 * lane_in_group();
      const float* from =
          pass.thin_in + row * pass.thin_stride + job.thin_col + rank_half * 8 + lane_group();
      return pack_pair<T>(row < pass.rows ? from[0] : 0,
                          row + 1 < pass.rows ? from[pass.thin_stride] : 0);
    };
    staged[step][threadIdx.x % kWarp] = {pair(0, 0), pair(0, 1), pair(1, 0), pair(1, 1)};
  }
  __syncthreads();
}

// Sums the warps' shares of one step, and adds that to thin_out. Callers alternate between two
// buffers, so one barrier a step is enough.
__device__ inline void add_thin_out(const ThinPass& pass, const ThinJob& job, int64_t first_row,
                                    const float (&share)[kHalves][4], float (*buffer)[kThreads]) {
#pragma unroll
  for (int rank_half = 0; rank_half < kHalves; ++rank_half) {
    const float(&x)[4] = share[rank_half];
    reinterpret_cast<float4*>(
        buffer[threadIdx.x / kWarp])[rank_half * kWarp + threadIdx.x % kWarp] = {x[0], x[1], x[2],
                                                                                 x[3]};
  }
  __syncthreads();
  float sum = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) sum += buffer[warp][threadIdx.x];
  const int lane = threadIdx.x / 4 % kWarp;
  const int64_t row = first_row + lane / 4 + (threadIdx.x & 2) * 4;
  const int rank = threadIdx.x / (4 * kWarp) * 8 + lane % 4 * 2 + (threadIdx.x & 1);
  if (row < pass.rows && rank < job.ranks)
    atomicAdd(pass.thin_out + row * pass.thin_stride + job.thin_col + rank, sum * job.scale);
}

// A Source has load(row, col), which only reads, and finish(loaded, row, col), which may also write
// and returns eight elements of X. Loads run Source::kStepsAhead steps ahead of their use.
template <typename T, typename Source, bool kProject, bool kAccumulate>
__global__ __launch_bounds__(kThreads, kBlocksPerSm) void tensor_core_pass(
    const __grid_constant__ ThinPass pass, const Source source) {
  __shared__ uint4 thin_in[kAccumulate ? kMostBlockRows / kStepRows : 1][kWarp];
  __shared__ __align__(16) float shares[2][kProject ? kWarps : 1][kThreads];
  int job_index = 0;
  int block = blockIdx.x;
  while (block >= pass.jobs[job_index].blocks) block -= pass.jobs[job_index++].blocks;
  const ThinJob& job = pass.jobs[job_index];
  const int64_t first_row = int64_t{blockIdx.y} * pass.rows_per_block;
  const int rows = static_cast<int>(min(int64_t{pass.rows_per_block}, pass.rows - first_row));
  const int steps = (rows + kStepRows - 1) / kStepRows;
  const int first_col =
      block * kBlockCols + threadIdx.x / kWarp * kHalves * kHalfCols + lane_in_group() * kVector;
  await_previous_kernel();

  const auto for_each_piece = [&](int step, auto body) {
#pragma unroll
    for (int piece = 0; piece < kHalves * kHalves; ++piece) {
      const int row = step * kStepRows + piece / kHalves * 8 + lane_group();
      const int col = first_col + piece % kHalves * kHalfCols;
      if (row < rows && col < job.cols) body(piece, first_row + row, col);
    }
  };
  constexpr int kAhead = Source::kStepsAhead;
  typename Source::Loaded loaded[kAhead][kHalves * kHalves];
  const auto load = [&](int step, int slot) {
    for_each_piece(step, [&](int piece, int64_t row, int col) {
      loaded[slot][piece] = source.load(row, job.first_col + col);
    });
  };
#pragma unroll
  for (int slot = 0; slot < kAhead; ++slot) load(slot, slot);

  Packed8<T> factor[kHalves][kHalves];  // by column half, then rank half
  float gradient[kHalves][4][4] = {};   // by column half, then word
  if constexpr (kProject) {
#pragma unroll
    for (int i = 0; i < kHalves * kHalves; ++i)
      factor[i / 2][i % 2] =
          load_factor<T>(job, first_col + i / 2 * kHalfCols, i % 2 * 8 + lane_group());
  }
  if constexpr (kAccumulate) stage_thin_in<T>(pass, job, first_row, steps, thin_in);

  for (int base = 0; base < steps; base += kAhead) {
#pragma unroll
    for (int slot = 0; slot < kAhead; ++slot) {
      const int step = base + slot;
      if (step >= steps) break;
      Packed8<T> x[kHalves * kHalves] = {};
      for_each_piece(step, [&](int piece, int64_t row, int col) {
        x[piece] = source.finish(loaded[slot][piece], row, job.first_col + col);
        mask(job, row, col, x[piece]);
      });
      load(step + kAhead, slot);

      float share[kHalves][4] = {};
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        const uint32_t(&upper)[4] = x[half].words;
        const uint32_t(&lower)[4] = x[kHalves + half].words;
        if constexpr (kProject) {
#pragma unroll
          for (int i = 0; i < 2 * kHalves; ++i) {
            const int w = i / 2 * 2;
            const uint32_t(&f)[4] = factor[half][i % 2].words;
            mma<T>(share[i % 2], upper[w], lower[w], upper[w + 1], lower[w + 1], f[w], f[w + 1]);
          }
        }
        if constexpr (kAccumulate) {
          const uint4 a = thin_in[step][threadIdx.x % kWarp];
#pragma unroll
          for (int w = 0; w < 4; ++w)
            mma<T>(gradient[half][w], a.x, a.y, a.z, a.w, transpose_8x8(upper[w]),
                   transpose_8x8(lower[w]));
        }
      }
      if constexpr (kProject)
        add_thin_out(pass, job, first_row + step * kStepRows, share, shares[step % 2]);
    }
  }

  if constexpr (kAccumulate) {
#pragma unroll
    for (int i = 0; i < kHalves * kHalves; ++i) {
      Floats8 x;
#pragma unroll
      for (int col = 0; col < kVector; ++col)
        x.at[col] = gradient[i / 2][col / 2][i % 2 * 2 + col % 2] * job.scale;
      add_factor_grad(job, first_col + i / 2 * kHalfCols, i % 2 * 8 + lane_group(), x);
    }
  }
}

// The plain kernels read X through source.at(row, col), which writes nothing.
template <typename Source>
__device__ float masked_element(const ThinJob& job, const Source& source, int64_t row, int col) {
  const bool kept = !job.dropout.active() || job.dropout.keeps(job.dropout.key_of_row(row), col);
  return kept ? source.at(row, job.first_col + col) : 0;
}

// A block for each row, and in it a warp for each rank.
template <typename Source>
__global__ void plain_project(const ThinPass pass, const ThinJob job, const Source source) {
  await_previous_kernel();
  const int64_t row = blockIdx.x;
  const float* factor = job.factor + int64_t{threadIdx.y} * job.rank_step;
  float sum = 0;
  for (int col = threadIdx.x; col < job.cols; col += kWarp)
    sum += masked_element(job, source, row, col) * factor[int64_t{col} * job.col_step];
  sum = reduce_lanes(sum);
  if (threadIdx.x == 0)
    pass.thin_out[row * pass.thin_stride + job.thin_col + threadIdx.y] = sum * job.scale;
}

// A thread for each column and rank, over a block's rows.
template <typename Source>
__global__ void plain_accumulate(const ThinPass pass, const ThinJob job, const Source source) {
  await_previous_kernel();
  const int col = blockIdx.x * kWarp + threadIdx.x;
  if (col >= job.cols) return;
  const int64_t first_row = int64_t{blockIdx.y} * kMostBlockRows;
  float sum = 0;
  for (int64_t row = first_row; row < min(pass.rows, first_row + kMostBlockRows); ++row) {
    sum += masked_element(job, source, row, col) *
           pass.thin_in[row * pass.thin_stride + job.thin_col + threadIdx.y];
  }
  atomicAdd(job.factor_grad + int64_t{col} * job.col_step + int64_t{threadIdx.y} * job.rank_step,
            sum * job.scale);
}

// Tall blocks need fewer atomics; short ones fill the last wave better.
inline int choose_block_rows(int64_t rows, int blocks_across) {
  constexpr int kStartUpRows = 48;
  const int64_t slots = int64_t{kBlocksPerSm} * multiprocessor_count();
  const auto cost = [&](int height) {
    return ceil_div(ceil_div(rows, height) * blocks_across, slots) * (height + kStartUpRows);
  };
  int best = kMostBlockRows;
  for (int height = best - kStepRows; height >= kStepRows; height -= kStepRows) {
    if (cost(height) < cost(best)) best = height;
  }
  return best;
}

}  // namespace thin

// The jobs for each adapter's A over all of X's columns, or for its B over its part's columns.
std::vector<ThinJob> jobs_for_a(LinearParts parts);
std::vector<ThinJob> jobs_for_b(LinearParts parts);

// Either thin matrix is empty if its product is not wanted. thin_out is cleared first.
template <typename T, bool kProject, bool kAccumulate, typename Source>
void run_thin_pass(Stream stream, const std::vector<ThinJob>& jobs, const Source& source,
                   Matrix thin_in, Matrix thin_out) {
  const Matrix& either = kProject ? thin_out : thin_in;
  ThinPass pass{.rows = either.rows,
                .thin_in = thin_in.as<float>(),
                .thin_out = thin_out.as<float>(),
                .thin_stride = either.stride};
  if (jobs.empty()) return;
  if constexpr (kProject) clear(stream, thin_out);
  if constexpr (std::is_same_v<T, float>) {
    for (const ThinJob& job : jobs) {
      const dim3 threads(kWarp, job.ranks);
      if constexpr (kProject)
        launch(stream, thin::plain_project<Source>, {blocks_for(pass.rows, 1), threads}, pass, job,
               source);
      if constexpr (kAccumulate) {
        launch(
            stream, thin::plain_accumulate<Source>,
            {{blocks_for(job.cols, kWarp), blocks_for(pass.rows, thin::kMostBlockRows)}, threads},
            pass, job, source);
      }
    }
  } else {
    // Jobs over the same columns run side by side, and share their reads through the L2 cache.
    for (size_t first = 0; first < jobs.size(); first += kMostThinJobs) {
      int across = 0;
      for (size_t i = first; i < std::min(jobs.size(), first + kMostThinJobs); ++i) {
        ThinJob& job = pass.jobs[i - first] = jobs[i];
        across += job.blocks = static_cast<int>(ceil_div(job.cols, thin::kBlockCols));
      }
      pass.rows_per_block = thin::choose_block_rows(pass.rows, across);
      launch(stream, thin::tensor_core_pass<T, Source, kProject, kAccumulate>,
             {{blocks_for(across, 1), blocks_for(pass.rows, pass.rows_per_block)}, thin::kThreads},
             pass, source);
    }
  }
}

}  // namespace shardtune::cuda
