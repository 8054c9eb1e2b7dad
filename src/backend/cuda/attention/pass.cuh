#pragma once
// Our tensor-core attention: FlashAttention-2's method on mma.sync. It has three passes of one
// form. A block owns a tile of rows and keeps their sums in registers, while the rows of the other
// side stream through shared memory:
//
//   pass                  owns      streams   sums
//   forward.cu            q         k, v      out
//   backward_queries.cu   q, d_out  k, v      dq
//   backward_keys.cu      k, v      q, d_out  dk, dv
//
// Two backward passes form the scores twice. In return there are no atomics and no f32 copy of dq,
// and reruns match bit for bit. This file chooses a pass's tiles, and launches it.

#include <algorithm>
#include <span>
#include <utility>

#include "backend/cuda/attention/scores.cuh"

namespace shardtune::cuda::flash {

// The most columns whose sums a warp can hold. Wider heads are cut into slices, a block for each.
inline constexpr int kWidestSlice = 256;

struct Tiling {
  int dim;       // heads up to this size, padded with zeros
  int room_kib;  // for cards with this much shared memory, or more; Turing has tilings of its own
  int warps;
  int warp_rows;  // owned by each warp. With 32, every load of a streamed row serves two products.
  int step;       // streamed rows in a tile of scores
  int blocks;     // that should fit the registers of a multiprocessor

  constexpr int threads() const { return warps * kWarp; }
  constexpr int slice() const { return dim < kWidestSlice ? dim : kWidestSlice; }
  constexpr bool operator==(const Tiling&) const = default;
};

// The first tiling that will do, or the table's size.
constexpr size_t choose(std::span<const Tiling> table, int64_t head_dim, int room_kib) {
  const auto will_do = [&](const Tiling& tiling) {
    return tiling.dim >= head_dim && tiling.room_kib <= room_kib &&
           (tiling.room_kib == kTuringRoomKib) == (room_kib == kTuringRoomKib);
  };
  return std::ranges::find_if(table, will_do) - table.begin();
}

// Whether any card that runs the code being compiled would choose this tiling.
constexpr bool is_ever_chosen(std::span<const Tiling> table, size_t index) {
  return choose(table, table[index].dim, room_kib_for(kCodeVersion, 0)) == index ||
         choose(table, table[index].dim, room_kib_for(kCodeVersion, kGiB)) == index;
}

struct Problem {
  AttentionArgs args;
  AttentionGrads grads;
  AttentionScratch scratch;
  int heads = 0;  // of the sums
  int group = 0;  // the query heads that share a head of keys
  ScoreRule rule{};
};

// What a warp of a block is to do.
struct Task {
  Job job;
  int head;
  int first_col;  // of its slice
  int warp;
  int head_dim;

  template <typename T>
  __device__ Rows<T> owned(const Matrix& matrix, int of_head) const {
    return {matrix, job.first_owned, job.owned, of_head, head_dim};
  }
  template <typename T>
  __device__ Rows<T> streamed(const Matrix& matrix, int of_head) const {
    return {matrix, job.first_streamed, job.streamed, of_head, head_dim};
  }
};

// A Pass has the constants kTiles, kOwns and kOwnedRows, a struct Shared, and run(). The grid is
// jobs by heads by slices, so that blocks which run together stream the same rows.
template <typename Pass, bool kIsBuilt>
__device__ void run_task(const Problem& problem) {
  if constexpr (kIsBuilt) {
    extern __shared__ __align__(128) uint4 memory[];
    constexpr unsigned kSlices = Pass::kTiles.dim / Pass::kTiles.slice();
    const unsigned index = blockIdx.x / kSlices;
    await_previous_kernel();
    // The shuffle tells the compiler that a warp's lanes all branch alike.
    const Task task{reinterpret_cast<const Job*>(problem.scratch.jobs.data)[index / problem.heads],
                    static_cast<int>(index % problem.heads),
                    static_cast<int>(blockIdx.x % kSlices) * kWidestSlice,
                    __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarp), 0),
                    static_cast<int>(problem.args.shape.head_dim)};
    if (task.job.owned > 0)
      Pass::run(problem, task, *reinterpret_cast<typename Pass::Shared*>(memory));
  } else {
    __trap();
  }
}

template <template <typename, Tiling> typename Pass, typename T, typename Table, size_t kIndex>
__global__ __launch_bounds__(
    Table::kTilings[kIndex].threads(),
    Table::kTilings[kIndex].blocks) void run_pass(const __grid_constant__ Problem problem) {
  run_task<Pass<T, Table::kTilings[kIndex]>,
           kHasTensorCoresFor<T> && is_ever_chosen(Table::kTilings, kIndex)>(problem);
}

template <template <typename, Tiling> typename Pass, typename T, typename Table, size_t kIndex>
void launch_tiling(Stream stream, Problem problem, std::array<Matrix, 2> results) {
  constexpr Tiling kTiling = Table::kTilings[kIndex];
  using Chosen = Pass<T, kTiling>;
  static_assert(sizeof(typename Chosen::Shared) <= kTiling.room_kib * kKiB);
  const AttentionShape& shape = problem.args.shape;
  problem.heads = static_cast<int>(results[0].cols / shape.head_dim);
  problem.group = static_cast<int>(shape.heads / shape.kv_heads);
  problem.rule = rule_of(shape, Chosen::kOwns, problem.scratch.bias);
  const int64_t jobs =
      list_jobs(stream, problem.args, Chosen::kOwns, Chosen::kOwnedRows, results, problem.scratch);
  launch(stream, run_pass<Pass, T, Table, kIndex>,
         {blocks_for(jobs * problem.heads * (kTiling.dim / kTiling.slice()), 1), kTiling.threads(),
          sizeof(typename Chosen::Shared)},
         problem);
}

// A Table has the array kTilings, in the order of preference.
template <template <typename, Tiling> typename Pass, typename Table>
void launch_pass(Stream stream, const Problem& problem, std::array<Matrix, 2> results) {
  const AttentionArgs& args = problem.args;
  const Card& card = current_card();
  const size_t index = choose(Table::kTilings, args.shape.head_dim,
                              room_kib_for(card.code_version, card.shared_bytes));
  ST_ASSERT(index < std::size(Table::kTilings));
  ST_ASSERT(args.shape.scale > 0 && args.shape.head_dim % kVector == 0);
  for (const Matrix& matrix : {args.q, args.k, args.v, args.out, results[0], results[1]})
    ST_ASSERT(is_whole_vectors(matrix));
  with_half_type(args.q.dtype, [&]<typename T>(T) {
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      std::array{launch_tiling<Pass, T, Table, kIndex>...}[index](stream, problem, results);
    }
    (std::make_index_sequence<std::size(Table::kTilings)>());
  });
}

}  // namespace shardtune::cuda::flash
