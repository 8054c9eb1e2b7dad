// The grouped product. A block takes 128 routed rows of one expert, gathers them as it loads them,
// and sums over the weights and then over LoRA's ranks. The grid has room for any routes, and
// the blocks that are left over return at once.

#include "backend/cuda/experts/product.h"

#include <algorithm>

#include "backend/cuda/tiles.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kTileRows = 128;
constexpr int kStep = 64;
constexpr int kWarpCols = 64;

struct RowTile {
  int expert = 0;
  int first_row = 0;
  int rows = 0;  // that the expert has from first_row on; 0 past the last tile
};

// Every warp finds the block's tile for itself, 32 experts at a time.
__device__ RowTile find_tile(const GroupedProduct& product, int index) {
  const int32_t* offsets = product.routes.offsets();
  for (int base = product.first_expert; base < product.end_expert; base += kWarp) {
    const int first = offsets[min(base + lane_index(), product.end_expert)];
    const int rows = offsets[min(base + lane_index() + 1, product.end_expert)] - first;
    const int tiles = (rows + kTileRows - 1) / kTileRows;
    int through = tiles;
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const int before = __shfl_up_sync(kAllLanes, through, distance);
      if (lane_index() >= distance) through += before;
    }
    if (const unsigned past = __ballot_sync(kAllLanes, through > index); past != 0) {
      const int lane = __ffs(past) - 1;
      const int skipped = (index - (through - tiles)) * kTileRows;
      return {base + lane, __shfl_sync(kAllLanes, first + skipped, lane),
              __shfl_sync(kAllLanes, rows - skipped, lane)};
    }
    index -= __shfl_sync(kAllLanes, through, kWarp - 1);
  }
  return {};
}

template <typename T>
__device__ const T* matrix_of(const ExpertMatrices& all, int expert) {
  return static_cast<const T*>(all.data) + int64_t{expert - all.first_expert} * all.rows * all.cols;
}

template <int kRowWarps, int kColWarps>
struct Tiling {
  static constexpr int kThreads = kRowWarps * kColWarps * kWarp;
  static constexpr int kWarpRows = kTileRows / kRowWarps;
  static constexpr int kAcross = kColWarps;
  static constexpr int kCols = kColWarps * kWarpCols;

  struct Stage {
    TileBytes<kTileRows, kStep> left;
    // A square for each column of warps, whichever way the matrix lies.
    TileBytes<kCols, kStep> right;
  };
  using Results = TileBytes<kWarpRows, kWarpCols>[kRowWarps * kColWarps];
};
using Wide = Tiling<2, 4>;
using Narrow = Tiling<4, 1>;  // for LoRA's thin products, which memory bounds

template <typename T, typename Tiles, bool kTransposed>
class Block {
 public:
  using Stage = typename Tiles::Stage;

  __device__ Block(const GroupedProduct& product, const RowTile& tile)
      : product_(product),
        tile_(tile),
        first_col_(blockIdx.x * Tiles::kCols),
        depth_(kTransposed ? product.weights.cols : product.weights.rows),
        weight_steps_((depth_ + kStep - 1) / kStep) {
#pragma unroll
    for (int round = 0; round < LeftFetch::kRounds; ++round) {
      const int row = LeftFetch::row_in(round);
      sources_[round] =
          row < tile.rows ? product.in.row_for(product.routes, tile.first_row + row) : -1;
    }
  }

  __device__ void run(Stage* stages, int stage_count) {
    const int steps = weight_steps_ + (product_.factors.rows + kStep - 1) / kStep;
    if constexpr (!kCopiesAsync) {
      // The next step waits in registers.
      fetch(0, *stages);
      for (int step = 0; step < steps; ++step) {
        __syncthreads();
        left_.finish(stages->left);
        right_.finish(stages->right);
        __syncthreads();
        if (step + 1 < steps) fetch(step + 1, *stages);
        multiply(step, *stages);
      }
    } else {
      int next = 0;
      int free = 0;
      const auto fetch_next = [&] {
        if (next < steps) fetch(next++, stages[free]);
        commit_copies();
        free = free + 1 == stage_count ? 0 : free + 1;
      };
      for (int ahead = 1; ahead < stage_count; ++ahead) fetch_next();
      // With a stage to spare, half of the warps fetch late, so that the tensor cores never rest.
      const bool is_late = stage_count == 3 && threadIdx.x >= Tiles::kThreads / 2;
      for (int step = 0, ready = 0; step < steps; ++step) {
        stage_count == 3 ? await_copies<1>() : await_copies<0>();
        __syncthreads();
        if (!is_late) fetch_next();
        multiply(step, stages[ready]);
        if (is_late) fetch_next();
        ready = ready + 1 == stage_count ? 0 : ready + 1;
      }
    }
  }

  __device__ void store(typename Tiles::Results& results) {
    const auto cols = static_cast<int>(product_.out.cols);
    const int first = first_col_ + warp_col();
    if (product_.bias != nullptr) {
      sums_.for_each([&](float& sum, int, int c) {
        const int col = first + 2 * lane_pair() + sums_.col_of(c);
        if (col < cols) sum += product_.bias[tile_.expert * cols + col];
      });
    }
    __syncthreads();  // The results take the stages' place.
    store_rows(
        sums_, [&](int) { return product_.scale; }, Place(results[threadIdx.x / kWarp]),
        Rows<T>(product_.out, tile_.first_row, tile_.rows, 0, cols).from(warp_row(), first));
  }

 private:
  using LeftFetch = Fetch<kTileRows, kStep, Tiles::kThreads>;

  __device__ static int warp_row() {
    return threadIdx.x / kWarp / Tiles::kAcross * Tiles::kWarpRows;
  }
  __device__ static int warp_col() { return threadIdx.x / kWarp % Tiles::kAcross * kWarpCols; }

  template <bool kRowsAreOutputs>
  __device__ void fetch_right(const ExpertMatrices& all, int first, Stage& stage) {
    const T* matrix = matrix_of<T>(all, tile_.expert);
    right_.gather(
        [&](int, int row, int col) {
          const int r = kRowsAreOutputs ? first_col_ + row : first + row % kStep;
          const int c = col + (kRowsAreOutputs ? first : first_col_ + row / kStep * kWarpCols);
          return r < all.rows && c < all.cols ? matrix + (r * all.cols + c) : nullptr;
        },
        stage.right);
  }

  __device__ void fetch(int step, Stage& stage) {
    if (step < weight_steps_) {
      const int first = step * kStep;
      left_.gather(
          [&](int round, int, int col) {
            const bool exists = sources_[round] >= 0 && first + col < depth_;
            return exists ? element<T>(product_.in.matrix, sources_[round], first + col) : nullptr;
          },
          stage.left);
      return fetch_right<kTransposed>(product_.weights, first, stage);
    }
    const int first = (step - weight_steps_) * kStep;
    left_.gather(
        [&](int, int row, int col) {
          const bool exists = row < tile_.rows && first + col < product_.thin.cols;
          return exists ? element<T>(product_.thin, tile_.first_row + row, first + col) : nullptr;
        },
        stage.left);
    fetch_right<false>(product_.factors, first, stage);
  }

  __device__ void multiply(int step, Stage& stage) {
    if (warp_row() >= tile_.rows) return;
    const Place<kStep> left = Place(stage.left).moved(warp_row(), 0);
    const Place<kStep> right = Place(stage.right).moved(warp_col(), 0);
    const auto part = [&](int k) {
      return weights_in<Tiles::kWarpRows>(left.moved(0, k / kVector));
    };
    if (step < weight_steps_) {
#pragma unroll
      for (int k = 0; k < kStep; k += 16) {
        if constexpr (kTransposed) {
          add_row_products<T>(sums_, part(k), right.moved(0, k / kVector));
        } else {
          add_weighted_rows<T>(sums_, part(k), right.moved(k, 0));
        }
      }
      return;
    }
    const int ranks = min(kStep, product_.factors.rows - (step - weight_steps_) * kStep);
    for (int k = 0; k < ranks; k += 16) add_weighted_rows<T>(sums_, part(k), right.moved(k, 0));
  }

  const GroupedProduct& product_;
  RowTile tile_;
  int first_col_;
  int depth_;
  int weight_steps_;
  int sources_[LeftFetch::kRounds];  // the rows of `in` that this thread fetches
  LeftFetch left_;
  Fetch<Tiles::kCols, kStep, Tiles::kThreads> right_;
  Sums<Tiles::kWarpRows, kWarpCols> sums_{};
};

template <typename T, typename Tiles, bool kTransposed>
__global__ __launch_bounds__(Tiles::kThreads) void multiply_tiles(
    const __grid_constant__ GroupedProduct product, int stage_count) {
  extern __shared__ __align__(128) std::byte room[];
  if constexpr (kHasTensorCoresFor<T>) {
    await_previous_kernel();
    const RowTile tile = find_tile(product, blockIdx.y);
    if (tile.rows == 0) return;
    Block<T, Tiles, kTransposed> block(product, tile);
    block.run(reinterpret_cast<typename Tiles::Stage*>(room), stage_count);
    block.store(*reinterpret_cast<typename Tiles::Results*>(room));
  } else {
    __trap();
  }
}

// In f32 a thread takes a row of the tile, and a block a few columns.
constexpr int kPlainCols = 8;

__global__ void multiply_plainly(const __grid_constant__ GroupedProduct product) {
  await_previous_kernel();
  const RowTile tile = find_tile(product, blockIdx.y);
  if (static_cast<int>(threadIdx.x) >= tile.rows) return;
  const int row = tile.first_row + threadIdx.x;
  const int first_col = blockIdx.x * kPlainCols;
  Floats8 sums{};
  const auto add = [&](const float* x, const ExpertMatrices& all, bool transposed) {
    const float* matrix = matrix_of<float>(all, tile.expert);
    for (int k = 0; k < (transposed ? all.cols : all.rows); ++k) {
#pragma unroll
      for (int i = 0; i < kPlainCols; ++i) {
        const int r = transposed ? first_col + i : k;
        if (r < all.rows)
          sums.at[i] += x[k] * matrix[r * all.cols + (transposed ? k : first_col + i)];
      }
    }
  };
  add(element<float>(product.in.matrix, product.in.row_for(product.routes, row)), product.weights,
      product.transposed);
  add(element<float>(product.thin, row), product.factors, false);
#pragma unroll
  for (int i = 0; i < kPlainCols; ++i) {
    if (product.bias) sums.at[i] += product.bias[tile.expert * product.out.cols + first_col + i];
    sums.at[i] *= product.scale;
  }
  store8(element<float>(product.out, row, first_col), sums);
}

template <typename T, typename Tiles, bool kTransposed>
void launch_tiles(Stream stream, const GroupedProduct& product, unsigned row_tiles) {
  const Card& card = current_card();
  constexpr size_t kStageBytes = sizeof(typename Tiles::Stage);
  const int stages =
      card.code_version < kAmpere ? 1 : std::min<int>(3, card.shared_bytes / kStageBytes);
  launch(stream, multiply_tiles<T, Tiles, kTransposed>,
         {{blocks_for(product.out.cols, Tiles::kCols), row_tiles},
          Tiles::kThreads,
          std::max(stages * kStageBytes, sizeof(typename Tiles::Results))},
         product, stages);
}

}  // namespace

void multiply_grouped(Stream stream, const GroupedProduct& product) {
  ST_ASSERT(is_whole_vectors(product.in.matrix) && is_whole_vectors(product.thin) &&
            is_whole_vectors(product.out));
  const int64_t experts = product.end_expert - product.first_expert;
  // A token chooses an expert at most once.
  const int64_t rows = std::min(product.routes.rows(), experts * product.routes.tokens);
  const auto row_tiles = static_cast<unsigned>(rows / kTileRows + std::min(experts, rows));
  if (product.out.dtype == DType::F32) {
    return launch(stream, multiply_plainly,
                  {{blocks_for(product.out.cols, kPlainCols), row_tiles}, kTileRows}, product);
  }
  with_half_type(product.out.dtype, [&]<typename T>(T) {
    if (!product.transposed) return launch_tiles<T, Wide, false>(stream, product, row_tiles);
    if (product.out.cols > 2 * Narrow::kCols)
      return launch_tiles<T, Wide, true>(stream, product, row_tiles);
    launch_tiles<T, Narrow, true>(stream, product, row_tiles);
  });
}

}  // namespace shardtune::cuda
