// The first kernel of problem.cuh. A warp decodes 32 features straight into fragments, while the
// block's rows of x pass through shared memory.

#include <algorithm>

#include "backend/cuda/few_rows/problem.cuh"
#include "backend/cuda/few_rows/runs.cuh"
#include "backend/cuda/tiles.cuh"

namespace shardtune::cuda::few_rows {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kLaneFeatures = 4;
constexpr int kWarpFeatures = 8 * kLaneFeatures;
static_assert(kShareBlockCols % kWarpFeatures == 0);
// The four lanes that share a row of a fragment take a run each. A sum may go in any order, as
// long as x follows it.
constexpr int kStepCols = 4 * kRunCols;
constexpr int kFewestSteps = 2;
constexpr int kTileRows = 8;

template <typename Reader>
struct Readers {
  Reader of[kMostParts];
};

// A block's rows of x, and its split's columns of them.
template <typename T, int kRows>
struct Slice {
  const Problem& problem;
  int split;
  int first_row = static_cast<int>(blockIdx.y) * kRows;
  int first_col = split * problem.split_cols;
  Rows<T> x = Rows<T>(problem.x, 0, min(static_cast<int>(problem.x.rows), first_row + kRows), 0,
                      min(static_cast<int>(problem.x.cols), first_col + problem.split_cols))
                  .from(first_row, first_col);

  float* shares = problem.shares + (split * problem.x.rows + first_row) * problem.share_stride;
};

// sums += [upper; lower] * x^T, where each holds the same eight columns of a lane's row.
template <typename T>
__device__ void add_products(float4& sums, const Packed8<T>& upper, const Packed8<T>& lower,
                             uint4 x) {
  mma<T>(sums, {upper.words[0], lower.words[0], upper.words[1], lower.words[1]}, {x.x, x.y});
  mma<T>(sums, {upper.words[2], lower.words[2], upper.words[3], lower.words[3]}, {x.z, x.w});
}

template <int kRows, typename Reader>
struct Shared {
  static constexpr int kFetchedRows = std::max(kRows, kThreads* kVector / kStepCols);
  typename Reader::Tables tables;
  union {
    TileBytes<kFetchedRows, kStepCols> x[2];
    float of_warps[kWarps][kRows][kThinMultiple];
  };
};

template <typename T, int kRows, typename Reader>
__device__ void multiply_weights(const Slice<T, kRows>& slice, const Part& part, int block,
                                 const Reader reader, Shared<kRows, Reader>& shared) {
  const Rows<T>& x = slice.x;
  const int block_features = slice.problem.block_features;
  const int first_feature = (block - part.first_block) * block_features;
  const int feature = first_feature + threadIdx.x / 4 * kLaneFeatures;
  // A warp with none still helps to fetch x.
  const bool has_features =
      threadIdx.x / kWarp * kWarpFeatures < min(block_features, part.features - first_feature);
  const int last_feature = part.features - 1;

  // Past the edges x is zero, and any weight will do.
  typename Reader::Run next[kLaneFeatures];
  const auto request_weights = [&](int col) {
#pragma unroll
    for (int f = 0; f < kLaneFeatures; ++f) {
      next[f] = reader.load(min(feature + f, last_feature),
                            slice.first_col + min(col + lane_pair() * kRunCols, x.cols - kRunCols));
    }
  };
  // Vector v of lane p's run lies at 2 p + v % 2 + 8 (v / 2), where no two lanes share a bank.
  Fetch<shared.kFetchedRows, kStepCols, kThreads> fetch;
  const int place = threadIdx.x % fetch.kRowVectors;
  const int vector_there = place / 2 % 4 * kRunVectors + place % 2 + place / 8 * 2;
  const auto request_x = [&](int col, Place<kStepCols> tile) {
    fetch.start(x.from(0, col + (vector_there - place) * kVector), tile);
  };
  decltype(reader.template settle<T>(next[0])) runs[kLaneFeatures];
  const auto settle = [&] {
#pragma unroll
    for (int f = 0; f < kLaneFeatures; ++f) runs[f] = reader.template settle<T>(next[f]);
  };
  request_weights(0);
  reader.template fill<T>(shared.tables);
  settle();
  await_previous_kernel();
  request_x(0, shared.x[0]);

  // With many rows, the tensor cores get their first work before the addresses of x are worked out.
  constexpr int kVectorsBeforeX = kRows > kTileRows ? 1 : 0;
  Sums<kWarpFeatures, kRows> sums{};
  for (int col = 0, turn = 0; col < x.cols; col += kStepCols, turn ^= 1) {
    const bool is_last = col + kStepCols >= x.cols;
    // This waits for every load so far, so the next ones come after it.
    fetch.finish(shared.x[turn]);
    if (has_features && !is_last) request_weights(col + kStepCols);
    __syncthreads();
    if (!has_features) {
      if (!is_last) request_x(col + kStepCols, shared.x[turn ^ 1]);
      continue;
    }
    const Place<kStepCols> mine = Place(shared.x[turn]).moved(lane_group(), 2 * lane_pair());
#pragma unroll
    for (int vector = 0; vector < kRunVectors; ++vector) {
      if (vector == kVectorsBeforeX && !is_last) request_x(col + kStepCols, shared.x[turn ^ 1]);
      Packed8<T> weights[kLaneFeatures];
#pragma unroll
      for (int f = 0; f < kLaneFeatures; ++f)
        weights[f] = reader.template decode<T>(runs[f], vector, shared.tables);
#pragma unroll
      for (int n = 0; n < kRows / kTileRows; ++n) {
        const uint4 row =
            *mine.moved(kTileRows * n, vector % 2 + vector / 2 * 8).template words<uint4>();
#pragma unroll
        for (int m = 0; m < kLaneFeatures / 2; ++m)
          add_products(sums.at[m][n], weights[2 * m], weights[2 * m + 1], row);
      }
    }
    if (!is_last) settle();
  }
  if (!has_features) return;
  float* shares = slice.shares + part.first_share_col + feature;
#pragma unroll
  for (int c = 0; c < sums.kLaneCols; ++c) {
    const int row = 2 * lane_pair() + sums.col_of(c);
    if (row < x.count) {
      reinterpret_cast<float4&>(shares[row * slice.problem.share_stride]) = {
          sums(0, c), sums(1, c), sums(2, c), sums(3, c)};
    }
  }
}

// Sixteen rows of an adapter's A. The warps take its columns in turn.
template <typename T, int kRows>
__device__ void multiply_adapter(const Slice<T, kRows>& slice, const Part& part, int block,
                                 float (&of_warps)[kWarps][kRows][kThinMultiple]) {
  await_previous_kernel();
  const Rows<T>& x = slice.x;
  const int warp = threadIdx.x / kWarp;
  const int first_rank = (block - part.first_rank_block) * kThinMultiple;
  const auto row_of_a = [&](int rank) {
    return part.adapter.a + slice.first_col +
           min(int64_t{first_rank} + rank, part.adapter.lora_rank - 1) * slice.problem.x.cols;
  };
  const float* upper = row_of_a(lane_group());
  const float* lower = row_of_a(lane_group() + 8);

  Sums<kThinMultiple, kRows> sums{};
#pragma unroll 2
  for (int first = warp * kRunCols; first < x.cols; first += kWarps * kRunCols) {
    const int col = first + lane_pair() * kVector;
    const Packed8<T> a[2] = {pack8<T>(load8(upper + col)), pack8<T>(load8(lower + col))};
#pragma unroll
    for (int n = 0; n < kRows / kTileRows; ++n) {
      const int row = kTileRows * n + lane_group();
      add_products(sums.at[0][n], a[0], a[1],
                   *reinterpret_cast<const uint4*>(x.at(min(row, x.count - 1), col)));
    }
  }
  sums.for_each([&](float sum, int r, int c) {
    of_warps[warp][2 * lane_pair() + sums.col_of(c)][lane_group() + sums.row_of(r)] = sum;
  });
  __syncthreads();
  const int rank = threadIdx.x % kThinMultiple;
  for (int row = threadIdx.x / kThinMultiple; row < x.count; row += kThreads / kThinMultiple) {
    float sum = 0;
#pragma unroll
    for (int other = 0; other < kWarps; ++other) sum += of_warps[other][row][rank];
    slice.shares[row * slice.problem.share_stride + slice.problem.col_of_ranks(block) + rank] = sum;
  }
}

// How many blocks should fit the registers of a multiprocessor.
template <typename Reader>
constexpr int blocks_at_once(int rows) {
  return rows == kTileRows && std::is_same_v<Reader, FourBitRuns> ? 2 : 1;
}

// The grid is the splits of each block of features and then of ranks, by rows. Ranks take little
// time, so they come last and need no place of their own.
template <typename T, int kRows, typename Reader>
__global__ __launch_bounds__(kThreads, blocks_at_once<Reader>(kRows)) void leave_shares(
    const __grid_constant__ Problem problem, const __grid_constant__ Readers<Reader> readers) {
  extern __shared__ __align__(128) uint4 memory[];
  auto& shared = *reinterpret_cast<Shared<kRows, Reader>*>(memory);
  static_assert(sizeof(shared) <= kTuringRoomKib * kKiB);
  if constexpr (kHasTensorCoresFor<T>) {
    const Slice<T, kRows> slice{problem, static_cast<int>(blockIdx.x % problem.splits)};
    const int block = blockIdx.x / problem.splits;
    if (const int rank_block = block - problem.feature_blocks; rank_block >= 0) {
      const Part& part = problem.parts[problem.part_of(rank_block, &Part::first_rank_block)];
      multiply_adapter(slice, part, rank_block, shared.of_warps);
    } else {
      const int index = problem.part_of(block, &Part::first_block);
      multiply_weights(slice, problem.parts[index], block, readers.of[index], shared);
    }
  } else {
    __trap();
  }
}

// As many splits as give every block a place at once, and fit in `bytes`.
void split_sum(Problem& problem, int64_t blocks, int64_t places, int64_t bytes) {
  const int64_t steps = ceil_div(problem.x.cols, kStepCols);
  const int64_t most =
      std::min({int64_t{kMostSumSplits}, ceil_div(steps, kFewestSteps),
                bytes / (problem.x.rows * problem.share_stride * size_of(DType::F32))});
  ST_ASSERT(most > 0);
  const int64_t steps_each = ceil_div(steps, std::clamp<int64_t>(places / blocks, 1, most));
  problem.splits = static_cast<int>(ceil_div(steps, steps_each));
  problem.split_cols = static_cast<int>(steps_each * kStepCols);
}

void cut_features(Problem& problem, int warps) {
  problem.block_features = warps * kWarpFeatures;
  problem.feature_blocks = 0;
  for (Part& part : std::span(problem.parts, problem.part_count)) {
    part.first_block = problem.feature_blocks;
    problem.feature_blocks += blocks_for(part.features, problem.block_features);
  }
}

template <typename T, int kRows, typename Reader>
void launch_tiles(Stream stream, Problem& problem, LinearParts parts, int64_t room_for_shares) {
  Readers<Reader> readers;
  for (int i = 0; i < problem.part_count; ++i) readers.of[i] = Reader(parts[i].weight);
  const unsigned down = blocks_for(problem.x.rows, kRows);
  const int64_t places = int64_t{current_card().multiprocessors} * blocks_at_once<Reader>(kRows);
  cut_features(problem, kWarps);
  split_sum(problem, problem.feature_blocks * down, places, room_for_shares);
  // Narrower blocks fill the places that the splits leave empty.
  for (int warps = kWarps / 2; warps <= kWarps; ++warps) {
    cut_features(problem, warps);
    if (problem.feature_blocks * down * problem.splits <= places) break;
  }
  launch(stream, leave_shares<T, kRows, Reader>,
         {dim3((problem.feature_blocks + problem.rank_blocks) * problem.splits, down), kThreads,
          sizeof(Shared<kRows, Reader>)},
         problem, readers);
}

}  // namespace

void multiply(Stream stream, Problem& problem, LinearParts parts, int64_t room_for_shares) {
  const auto read_with = [&]<typename Reader>(const Reader&) {
    with_half_type(problem.x.dtype, [&]<typename T>(T) {
      const auto run = problem.x.rows <= 2 * kTileRows ? launch_tiles<T, kTileRows, Reader>
                                                       : launch_tiles<T, 8 * kTileRows, Reader>;
      run(stream, problem, parts, room_for_shares);
    });
  };
  const Format format = parts.front().weight.layout.format;
  if (format == Format::Dense) return read_with(DenseRuns());
  if (format == Format::Affine) return read_with(AffineRuns());
  read_with(FourBitRuns());
}

}  // namespace shardtune::cuda::few_rows
