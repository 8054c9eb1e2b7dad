#pragma once
// LoRA's rank-sized products, in one pass over a wide matrix X. With F [cols, rank] a factor:
//   project     thin_out += scale * X * F
//   accumulate  F's gradient += scale * X^T * thin_in
// X comes from a Source, so the pass can also be the one that computes it. Bandwidth-bound: a
// block streams its columns through a ring in shared memory, 16 rows a step, and each warp takes
// 64 of them. Blocks meet through f32 atomics, so reruns agree to rounding only.
//
// A Source has `inputs`, of which only the first need be present; the constants kWarps and
// kStages; and compute(pieces, place), which turns the inputs' pieces into the operands that Roles
// name, and may store results. Outside the matrix the inputs are zeros.

#include <algorithm>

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

template <Role... kEach>
struct Roles {
  static constexpr int kCount = sizeof...(kEach);
  static constexpr int kProjecting = (int{kEach.projects} + ...);
  static constexpr int kAccumulating = (int{kEach.accumulates} + ...);

  __host__ __device__ static constexpr Role of(int tile) {
    constexpr Role kAll[] = {kEach...};
    return kAll[tile];
  }
  // How many of the tiles before this one project.
  __host__ __device__ static constexpr int share_of(int tile) {
    int count = 0;
    for (int i = 0; i < tile; ++i) count += of(i).projects;
    return count;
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
    uint32_t row_keys[Job::kCount][kStepRows];
  };
  // Two sets are used in turn, so that one barrier a step is enough. They follow the stages.
  using Shares = Share[Source::kWarps];

  static constexpr int kRegisters =
      16 * (kInputs + Job::kProjecting) + 32 * Job::kAccumulating + 56;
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
    for (; block * kBlockCols >= static_cast<unsigned>(tiles_->cols); tiles_ += Job::kCount)
      block -= (tiles_->cols + kBlockCols - 1) / kBlockCols;
    cols_ = tiles_->cols;
    job_col_ = tiles_->first_col;
    first_col_ = block * kBlockCols + warp() * kWarpCols;
    first_row_ = blockIdx.y * pass.block_rows;
    rows_ = min(pass.block_rows, pass.rows - first_row_);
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

    for (int step = 0;; ++step) {
      await_copies<kStages - 2>();
      __syncthreads();
      request(step + kStages - 1);
      if (step > 0) add_shares(step - 1);
      if (step * kStepRows >= rows_) break;
      multiply(step);
    }
    await_copies<0>();
    __syncthreads();
    Job::for_each([&]<int kTile>() {
      if constexpr (Job::of(kTile).accumulates) {
        gradients_[kTile].finish(tiles_[kTile], first_col_,
                                 reinterpret_cast<Gradient::Scratch*>(stages_)[warp()]);
      }
    });
  }

 private:
  __device__ static int warp() { return threadIdx.x / kWarp; }
  __device__ Stage& stage_of(unsigned step) const { return stages_[step % kStages]; }
  template <int kTile>
  __device__ typename Sizes::Shares& shares_of(unsigned step) const {
    constexpr int kIndex = Job::share_of(kTile);
    return reinterpret_cast<typename Sizes::Shares*>(stages_ + kStages)[2 * kIndex + step % 2];
  }

  // Eight lanes take a row, so that every access covers whole lines.
  __device__ void request(int step) const {
    Stage& stage = stage_of(step);
    const int first_row = first_row_ + step * kStepRows;
    const int rows_left = rows_ - step * kStepRows;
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
    request_thin_rows(stage, first_row, rows_left);
    commit_copies();
  }

  __device__ void request_thin_rows(Stage& stage, int first_row, int rows_left) const {
    const int chunk = threadIdx.x % ThinRows::kChunks;
    Job::for_each([&]<int kTile>() {
      const ThinTile& tile = tiles_[kTile];
      if (threadIdx.x / ThinRows::kChunks != kTile % (Sizes::kThreads / ThinRows::kChunks)) return;
      if constexpr (Job::of(kTile).accumulates) {
        if (tile.ranks == 0) return;
        copy_async(shared_address(&stage.thin_in[kTile].chunks[ThinRows::slot_of(chunk)]),
                   below(tile.thin_in + chunk % 4 * 4, first_row + chunk / 4, tile.thin_stride),
                   chunk / 4 < rows_left);
      }
      if (may_drop(Job::of(kTile)) && tile.starts_mask && chunk < kStepRows) {
        copy_word_async(shared_address(&stage.row_keys[kTile][chunk]),
                        tile.dropout.row_keys + first_row + chunk, chunk < rows_left);
      }
    });
  }

  // Only B's tiles do both products, and dropout never reaches B.
  __host__ __device__ static constexpr bool may_drop(Role role) {
    return !role.projects || !role.accumulates;
  }

  __device__ void multiply(int step) {
    const Stage& stage = stage_of(step);
    Piece<T> pieces[Sizes::kInputs];
#pragma unroll
    for (int i = 0; i < Sizes::kInputs * kLaneVectors; ++i) {
      const int v = i % kLaneVectors;
      const int slot = Sizes::slot_of(row_of(v), col_of(v) / kVector);
      pieces[i / kLaneVectors][v] =
          load_packed(reinterpret_cast<const T*>(&stage.inputs[i / kLaneVectors][warp()][slot]));
    }
    source_.compute(
        pieces, Place{first_row_ + step * kStepRows, rows_ - step * kStepRows, first_col_, cols_});

    Piece<T> seen;
    Job::for_each([&]<int kTile>() {
      constexpr Role kRole = Job::of(kTile);
      constexpr bool kIsNew =
          kTile == 0 || Job::of(kTile > 0 ? kTile - 1 : 0).operand != kRole.operand;
      const ThinTile& tile = tiles_[kTile];
      const Piece<T>& x = pieces[kRole.operand];
      // A tile that does one product takes `seen` as that needs it; one that does both, turned.
      const auto see = [&](int v, int w, uint32_t word) {
        seen[v].words[w] = kRole.accumulates ? transpose_fragment(word) : word;
      };
      if (may_drop(kRole) && tile.starts_mask) {
        const uint32_t keys[] = {tile.dropout.mixed(stage.row_keys[kTile][row_of(0)]),
                                 tile.dropout.mixed(stage.row_keys[kTile][row_of(1)])};
        for_each_word([&](int v, int w) {
          const int col = first_col_ + col_of(v) + 2 * w;
          see(v, w, x[v].words[w] & mask_of_pair(tile.dropout, keys[v % 2], col));
        });
      } else if constexpr (kIsNew) {
        for_each_word([&](int v, int w) { see(v, w, x[v].words[w]); });
      }
      if constexpr (kRole.accumulates) gradients_[kTile].add(stage.thin_in[kTile], seen);
      if constexpr (kRole.projects)
        shares_of<kTile>(step)[warp()].template project<T>(
            kRole.accumulates ? pieces[kRole.operand] : seen, factors_[kTile]);
    });
  }

  // A thread for each pair of ranks in each row.
  __device__ void add_shares(int step) const {
    constexpr int kPairs = Share::kPairs;
    const int pair = threadIdx.x % kPairs;
    const int row = step * kStepRows + Share::row_of_pair(pair);
    Job::for_each([&]<int kTile>() {
      if constexpr (Job::of(kTile).projects) {
        const ThinTile& tile = tiles_[kTile];
        if (threadIdx.x / kPairs != kTile % (Sizes::kThreads / kPairs)) return;
        if (tile.ranks == 0 || row >= rows_) return;
        float2 sum{};
#pragma unroll
        for (const Share& share : shares_of<kTile>(step)) {
          const float2 part = unpack_pair<T>(share.pairs[pair]);
          sum = {sum.x + part.x, sum.y + part.y};
        }
        float* to = below(tile.thin_out + pair % Share::kPairsInRow * 2, first_row_ + row,
                          tile.thin_stride);
#if __CUDA_ARCH__ >= 900
        atomicAdd(reinterpret_cast<float2*>(to), {sum.x * tile.scale, sum.y * tile.scale});
#else
        atomicAdd(to, sum.x * tile.scale);
        atomicAdd(to + 1, sum.y * tile.scale);
#endif
      }
    });
  }

  const Source& source_;
  Stage* stages_;
  const ThinTile* tiles_;
  int first_row_;
  int rows_;
  int job_col_;
  int cols_;       // of the job
  int first_col_;  // of the warp, in the job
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
