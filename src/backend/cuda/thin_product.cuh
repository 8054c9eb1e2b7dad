#pragma once
// LoRA's rank-sized products, in one pass over a wide matrix X. With F [cols, rank] a factor:
//   project     thin_out += scale * X * F
//   accumulate  F's gradient += scale * X^T * thin_in
// X comes from a Source, so the pass can also be the one that computes it. Bandwidth-bound: a
// block streams its columns through a ring in shared memory, 16 rows a step, and each warp takes
// 64 of them. Blocks meet through f32 atomics, so reruns agree to rounding only.
//
// A Source has `inputs`, of which only the first need be present; the constants kWarps, kStages and
// kOutputs; and compute(pieces, place), which turns the inputs' pieces into the operands that Roles
// name, and may store results. Outside the matrix the inputs are zeros.

#include <algorithm>
#include <climits>

#include "backend/cuda/thin_fragments.cuh"

namespace shardtune::cuda {
namespace thin {

// What a tile of a job does, and with which of the source's operands.
struct Role {
  bool projects = false;
  bool accumulates = false;
  int operand = 0;
};
inline constexpr Role kProject{.projects = true};
inline constexpr Role kAccumulate{.accumulates = true};

// The tiles that project come last.
template <Role... kEach>
struct Roles {
  static constexpr int kCount = sizeof...(kEach);
  static constexpr int kProjecting = (int{kEach.projects} + ...);
  static constexpr int kFirstProjecting = kCount - kProjecting;
  static constexpr int kAccumulating = (int{kEach.accumulates} + ...);

  __host__ __device__ static constexpr Role of(int tile) {
    constexpr Role kAll[] = {kEach...};
    return kAll[tile];
  }
  // Calls body.operator()<tile>() for each.
  template <int kTile = 0, typename Body>
  __device__ __forceinline__ static void for_each(Body body) {
    body.template operator()<kTile>();
    if constexpr (kTile + 1 < kCount) for_each<kTile + 1>(body);
  }
};

template <Role kRole>
using Four = Roles<kRole, kRole, kRole, kRole>;

inline constexpr int kMostTiles = 12;

struct Pass {
  ThinTile tiles[kMostTiles];
  int rows = 0;
  int block_rows = 0;
};

// The shared memory of a block, and how many blocks and stages that and the registers allow.
template <typename Source, typename Job>
struct Layout {
  static constexpr int kInputs = sizeof(Source::inputs) / sizeof(Matrix);
  static constexpr int kThreads = Source::kWarps * kWarp;
  static constexpr int kRowVectors = kWarpCols / kVector;

  struct Stage {
    uint4 inputs[kInputs][Source::kWarps][kStepRows * kRowVectors];
    ThinRows thin_in[Job::kAccumulating > 0 ? Job::kCount : 1];
    uint32_t row_keys[Job::kCount * kStepRows];
  };
  // Two sets are used in turn, so that one barrier a step is enough. They follow the stages.
  using Shares = Share[Source::kWarps];

  static constexpr int kRegisters =
      16 * (kInputs + Job::kProjecting) + 36 * Job::kAccumulating + 48;
  static constexpr int kBlocksPerSm = std::clamp(65536 / (kThreads * kRegisters), 1, 4);

  __host__ __device__ static constexpr size_t bytes_with(int stages) {
    return stages * sizeof(Stage) + 2 * Job::kProjecting * sizeof(Shares);
  }
  __host__ __device__ static constexpr int stages_for(int code_version) {
    int stages = code_version < kAmpere ? 2 : Source::kStages;
    while (stages > 2 && bytes_with(stages) > size_t{kKiB} * room_kib_for(code_version, 0))
      --stages;
    return stages;
  }

  // Swizzled, so that two neighbouring rows' halves meet in no bank.
  __device__ static int slot_of(int row, int vector) {
    return row * kRowVectors + (vector ^ (row % 2 * 4));
  }
};

// Keeps the compiler from reading an argument again at each use.
__device__ inline int in_register(int x) { return __shfl_sync(kAllLanes, x, 0); }

// Predicated, since a branch would keep the work around it from overlapping.
__device__ inline void atomic_add_pair(float* to, float2 x, bool is_wanted) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %3, 0; @p red.global.add.v2.f32 [%0], {%1, %2}; }" ::"l"(to),
      "f"(x.x), "f"(x.y), "r"(uint32_t{is_wanted}));
#else
  if (!is_wanted) return;
  atomicAdd(to, x.x);
  atomicAdd(to + 1, x.y);
#endif
}

// A thread's part in some work on one tile's thin rows. Few warps run, so a step has no time to
// look this up among the kernel's arguments.
template <typename Element>
struct Chore {
  Element* top = nullptr;  // in the matrix's first row
  int stride = 0;
  int row = INT_MAX;  // in a step; past any step's end if the thread has no such work

  __device__ Element* in_step(int first_row) const {
    return below(top, 0U + first_row + row, stride);
  }
};

template <typename T, typename Source, typename Job>
class Block {
 public:
  using Sizes = Layout<Source, Job>;
  using Stage = typename Sizes::Stage;
  static constexpr int kStages = Sizes::stages_for(kCodeVersion);
  static_assert(sizeof(Gradient::Scratch) * Source::kWarps <= 2 * sizeof(Stage));

  // The grid is the column blocks of each job in turn, by row blocks.
  __device__ Block(const Pass& pass, const Source& source, void* memory)
      : source_(source), stages_(static_cast<Stage*>(memory)), tiles_(pass.tiles) {
    constexpr unsigned kBlockCols = Source::kWarps * kWarpCols;
    unsigned block = blockIdx.x;
    // A source that stores results has one job, whose tiles then have fixed addresses.
    for (; Source::kOutputs == 0 && block * kBlockCols >= static_cast<unsigned>(tiles_->cols);
         tiles_ += Job::kCount)
      block -= (tiles_->cols + kBlockCols - 1) / kBlockCols;
    job_col_ = in_register(tiles_->first_col);
    cols_ = in_register(tiles_->cols);
    first_col_ = block * kBlockCols + warp() * kWarpCols;
    first_row_ = blockIdx.y * pass.block_rows;
    end_row_ = min(first_row_ + pass.block_rows, pass.rows);
    Job::for_each([&]<int kTile>() {
      if (may_drop(Job::of(kTile)) && tiles_[kTile].starts_mask) new_masks_ |= 1 << kTile;
    });
    new_masks_ = in_register(new_masks_);
    deal_chores();
  }

  __device__ void run() {
    // A pass that projects follows the clearing of thin_out, for which only its atomics must wait.
    if constexpr (Job::kProjecting == 0) await_previous_kernel();
#pragma unroll 1
    for (int step = 0; step < kStages - 1; ++step) request(step);
    Job::for_each([&]<int kTile>() {
      if constexpr (Job::of(kTile).projects)
        load_factor(tiles_[kTile], first_col_, factors_[kTile]);
    });
    if constexpr (Job::kProjecting > 0) await_previous_kernel();

    int step = 0;
    for (; row_of_step(step) < end_row_; ++step) {
      await_copies<kStages - 2>();
      __syncthreads();
      Piece<T> pieces[Sizes::kInputs];
      receive(step, pieces);
      add_shares(step - 1);
      request(step + kStages - 1);
      source_.compute(pieces,
                      Place{row_of_step(step), end_row_ - row_of_step(step), first_col_, cols_});
      if (new_masks_ != 0) {
        multiply<true>(step, pieces);
      } else {
        multiply<false>(step, pieces);
      }
    }
    await_copies<0>();
    __syncthreads();
    add_shares(step - 1);
    Job::for_each([&]<int kTile>() {
      if constexpr (Job::of(kTile).accumulates) {
        gradients_[kTile].finish(tiles_[kTile], first_col_,
                                 reinterpret_cast<Gradient::Scratch*>(stages_)[warp()]);
      }
    });
  }

 private:
  // The block's threads go over every tile's thin_in, and over its shares, in this many rounds.
  static constexpr int kCopyRounds =
      ceil_div(Job::kAccumulating * ThinRows::kChunks, Sizes::kThreads);
  static constexpr int kSumRounds = ceil_div(Job::kProjecting * Share::kPairs, Sizes::kThreads);

  __device__ static int warp() { return threadIdx.x / kWarp; }
  __device__ static unsigned index_in(int round) { return round * Sizes::kThreads + threadIdx.x; }
  // Only B's tiles do both products, and dropout never reaches B.
  __host__ __device__ static constexpr bool may_drop(Role role) {
    return !role.projects || !role.accumulates;
  }
  __device__ int row_of_step(int step) const { return first_row_ + step * kStepRows; }
  __device__ Stage& stage_of(unsigned step) const { return stages_[step % kStages]; }
  // Of each tile that projects.
  __device__ typename Sizes::Shares* shares_of(unsigned step) const {
    return reinterpret_cast<typename Sizes::Shares*>(stages_ + kStages) +
           step % 2 * Job::kProjecting;
  }

  __device__ void deal_chores() {
#pragma unroll
    for (int round = 0; round < kCopyRounds; ++round) {
      const int index = index_in(round) / ThinRows::kChunks;
      const int chunk = threadIdx.x % ThinRows::kChunks;
      if (index < Job::kCount && tiles_[index].ranks > 0)
        copies_[round] = {tiles_[index].thin_in + chunk % 4 * 4, tiles_[index].thin_stride,
                          chunk / 4};
    }
#pragma unroll
    for (int round = 0; round < kSumRounds; ++round) {
      const int index = Job::kFirstProjecting + index_in(round) / Share::kPairs;
      const int pair = threadIdx.x % Share::kPairs;
      if (index >= Job::kCount || tiles_[index].ranks == 0) continue;
      sums_[round] = {tiles_[index].thin_out + pair % Share::kPairsInRow * 2,
                      tiles_[index].thin_stride, Share::row_of_pair(pair)};
      scales_[round] = tiles_[index].scale;
    }
    if (const int index = threadIdx.x / kStepRows; index < Job::kCount && tiles_[index].starts_mask)
      keys_ = {tiles_[index].dropout.row_keys, 1, static_cast<int>(threadIdx.x % kStepRows)};
  }

  // Eight lanes take a row, so that every access covers whole lines.
  __device__ void request(int step) const {
    Stage& stage = stage_of(step);
    const int first_row = row_of_step(step);
    const int rows_left = end_row_ - first_row;
    const int vector = threadIdx.x % Sizes::kRowVectors;
    const int top = lane_index() / Sizes::kRowVectors;
    const int col = first_col_ + vector * kVector;
    const int inside = col < cols_ ? rows_left - top : 0;
#pragma unroll
    for (int i = 0; i < Sizes::kInputs; ++i) {
      const Matrix& input = source_.inputs[i];
      if (i > 0 && !input.data) continue;
      const T* from = static_cast<const T*>(input.data) + job_col_ + col;
      const uint32_t to = shared_address(&stage.inputs[i][warp()][Sizes::slot_of(top, vector)]);
#pragma unroll
      for (int row = 0; row < kStepRows; row += kWarp / Sizes::kRowVectors) {
        copy_async(to + row * kWarpCols * sizeof(T),
                   below(from, first_row + top + row, input.stride), row < inside);
      }
    }
#pragma unroll
    for (int round = 0; round < kCopyRounds; ++round) {
      const Chore<const float>& copy = copies_[round];
      ThinRows& to = stage.thin_in[index_in(round) / ThinRows::kChunks];
      if (copy.row >= kStepRows) continue;
      copy_async(shared_address(&to.chunks[ThinRows::slot_of(threadIdx.x % ThinRows::kChunks)]),
                 copy.in_step(first_row), copy.row < rows_left);
    }
    if (may_drop(Job::of(0)) && keys_.row < kStepRows) {
      copy_word_async(shared_address(&stage.row_keys[threadIdx.x]), keys_.in_step(first_row),
                      keys_.row < rows_left);
    }
    commit_copies();
  }

  __device__ void receive(int step, Piece<T> (&pieces)[Sizes::kInputs]) const {
#pragma unroll
    for (int i = 0; i < Sizes::kInputs; ++i) {
      const uint4* stripe = stage_of(step).inputs[i][warp()];
#pragma unroll
      for (int v = 0; v < kLaneVectors; ++v) {
        const int slot = Sizes::slot_of(row_of(v), col_of(v) / kVector);
        pieces[i][v] = load_packed(reinterpret_cast<const T*>(stripe + slot));
      }
    }
  }

  template <bool kDrops>
  __device__ void multiply(int step, const Piece<T> (&pieces)[Sizes::kInputs]) {
    const Stage& stage = stage_of(step);
    Piece<T> seen;
    Job::for_each([&]<int kTile>() {
      constexpr Role kRole = Job::of(kTile);
      constexpr bool kIsNew =
          kTile == 0 || Job::of(kTile > 0 ? kTile - 1 : 0).operand != kRole.operand;
      const Piece<T>& x = pieces[kRole.operand];
      // A tile that does one product takes `seen` as that needs it; one that does both, turned.
      const auto see = [&](int v, int w, uint32_t word) {
        seen[v].words[w] = kRole.accumulates ? transpose_fragment(word) : word;
      };
      if (kDrops && may_drop(kRole) && (kTile == 0 || (new_masks_ >> kTile & 1) != 0)) {
        const Dropout& dropout = tiles_[kTile].dropout;
        const uint32_t* row_keys = stage.row_keys + kTile * kStepRows;
        const uint32_t keys[] = {dropout.mixed(row_keys[row_of(0)]),
                                 dropout.mixed(row_keys[row_of(1)])};
        for_each_word([&](int v, int w) {
          const int col = first_col_ + col_of(v) + 2 * w;
          see(v, w, x[v].words[w] & mask_of_pair(dropout, keys[v % 2], col));
        });
      } else if constexpr (kIsNew) {
        for_each_word([&](int v, int w) { see(v, w, x[v].words[w]); });
      }
      if constexpr (kRole.accumulates) gradients_[kTile].add(stage.thin_in[kTile], seen);
      if constexpr (kRole.projects) {
        Share& share = shares_of(step)[kTile - Job::kFirstProjecting][warp()];
        if constexpr (kRole.accumulates) {
          share.project<T>(x, factors_[kTile]);
        } else {
          share.project<T>(seen, factors_[kTile]);
        }
      }
    });
  }

  __device__ void add_shares(int step) const {
    const int rows = step < 0 ? 0 : end_row_ - row_of_step(step);
#pragma unroll
    for (int round = 0; round < kSumRounds; ++round) {
      float2 sum{};
#pragma unroll
      for (const Share& share :
           shares_of(step)[index_in(round) / Share::kPairs % std::max(1, +Job::kProjecting)]) {
        const float2 part = unpack_pair<T>(share.pairs[threadIdx.x % Share::kPairs]);
        sum = {sum.x + part.x, sum.y + part.y};
      }
      atomic_add_pair(sums_[round].in_step(row_of_step(step)),
                      {sum.x * scales_[round], sum.y * scales_[round]}, sums_[round].row < rows);
    }
  }

  const Source& source_;
  Stage* stages_;
  const ThinTile* tiles_;
  int first_row_;
  int end_row_;
  int job_col_;
  int cols_;           // of the job
  int first_col_;      // of the warp, in the job
  int new_masks_ = 0;  // a bit for each tile that starts one
  Chore<const float> copies_[std::max(kCopyRounds, 1)];
  Chore<const uint32_t> keys_;
  Chore<float> sums_[std::max(kSumRounds, 1)];
  float scales_[std::max(kSumRounds, 1)] = {};
  Piece<T> factors_[Job::kCount];
  Gradient gradients_[Job::kCount];
};

template <typename T, typename Source, typename Job>
__global__ __launch_bounds__(
    Layout<Source, Job>::kThreads,
    Layout<Source, Job>::kBlocksPerSm) void tensor_core_pass(const __grid_constant__ Pass pass,
                                                             const __grid_constant__ Source
                                                                 source) {
  extern __shared__ __align__(128) uint4 memory[];
  if constexpr (kHasTensorCoresFor<T>) {
    Block<T, Source, Job>(pass, source, memory).run();
  } else {
    __trap();
  }
}

}  // namespace thin

// `tiles` is whole jobs. thin_out, which the projecting tiles add to, is cleared first.
template <typename Job, typename Source>
void run_thin_pass(Stream stream, const std::vector<ThinTile>& tiles, const Source& source,
                   Matrix thin_out) {
  using Sizes = thin::Layout<Source, Job>;
  static_assert(thin::kMostTiles % Job::kCount == 0);
  ST_ASSERT(tiles.size() % Job::kCount == 0);
  const Card& card = current_card();
  const size_t shared_bytes = Sizes::bytes_with(Sizes::stages_for(card.code_version));
  ST_ASSERT(static_cast<int64_t>(shared_bytes) <= card.shared_bytes);
  void (*kernel)(thin::Pass, Source) = nullptr;
  with_half_type(source.inputs[0].dtype,
                 [&]<typename T>(T) { kernel = thin::tensor_core_pass<T, Source, Job>; });
  const int64_t resident = resident_blocks(kernel, Sizes::kThreads, shared_bytes);

  thin::Pass pass{.rows = static_cast<int>(source.inputs[0].rows)};
  if constexpr (Job::kProjecting > 0) clear(stream, thin_out);
  for (size_t first = 0; first < tiles.size(); first += thin::kMostTiles) {
    const size_t count = std::min<size_t>(thin::kMostTiles, tiles.size() - first);
    std::copy_n(tiles.begin() + first, count, pass.tiles);
    unsigned across = 0;
    for (size_t i = 0; i < count; i += Job::kCount)
      across += blocks_for(pass.tiles[i].cols, Source::kWarps * thin::kWarpCols);
    pass.block_rows =
        static_cast<int>(choose_block_rows(pass.rows, across, resident, thin::kStepRows));
    launch(stream, kernel,
           {{across, blocks_for(pass.rows, pass.block_rows)}, Sizes::kThreads, shared_bytes}, pass,
           source);
  }
}

}  // namespace shardtune::cuda
