// A linear on the few rows of a decoding step, where unpacking would take far longer than the
// product. Weights go from their packed bytes through registers to the tensor cores.
//
// A few rows have too few outputs to fill a card, so the sum is split over blocks. One kernel
// leaves each split's share of x * W^T and of x * A^T. A second adds the shares up in a fixed
// order, with LoRA's term, the bias and the addend.

#include <algorithm>

#include "backend/cuda/packed_runs.cuh"
#include "backend/cuda/tiles.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kLaneFeatures = 4;
constexpr int kWarpFeatures = 8 * kLaneFeatures;
static_assert(kWarps * kWarpFeatures == kShareBlockCols);
// The four lanes that share a row of a fragment take a run each. A sum may go in any order, as
// long as x follows it.
constexpr int kStepCols = 4 * kRunCols;
constexpr int kFewestSteps = 2;
constexpr int kTileRows = 8;

struct Part {
  int features;
  int first_col;  // of the output
  int first_block;
  int first_rank_block;
  const float* bias;
  Adapter adapter;
};

struct Problem {
  Matrix x;
  Matrix addend;
  Matrix out;
  Part parts[kMostParts];
  int part_count;
  int feature_blocks;
  int rank_blocks;
  int splits;
  int split_cols;
  // [splits, rows, share_stride]. Each block of features has its columns, and then each of ranks.
  float* shares;
  int share_stride;

  __device__ int part_of(int block, int Part::*first) const {
    int index = 0;
#pragma unroll
    for (int later = 1; later < kMostParts; ++later)
      index += later < part_count && parts[later].*first <= block;
    return index;
  }
  __device__ int col_of_ranks(int rank_block) const {
    return feature_blocks * kShareBlockCols + rank_block * kThinMultiple;
  }
};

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
  const int place_in_block = threadIdx.x / 4 * kLaneFeatures;
  const int feature = (block - part.first_block) * kShareBlockCols + place_in_block;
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
  const auto request_x = [&](int col, Place<kStepCols> tile) {
    fetch.gather(
        [&](int, int row, int tile_col) {
          const int place = tile_col / kVector;
          const int from = col + place / 2 % 4 * kRunCols + (place % 2 + place / 8 * 2) * kVector;
          return x.has(row, from) ? x.at(row, from) : nullptr;
        },
        tile);
  };
  await_previous_kernel();
  request_weights(0);
  request_x(0, shared.x[0]);
  reader.template fill<T>(shared.tables);
  __syncthreads();

  Sums<kWarpFeatures, kRows> sums{};
  for (int col = 0, turn = 0; col < x.cols; col += kStepCols, turn ^= 1) {
    const bool is_last = col + kStepCols >= x.cols;
    decltype(reader.template settle<T>(next[0])) runs[kLaneFeatures];
#pragma unroll
    for (int f = 0; f < kLaneFeatures; ++f) runs[f] = reader.template settle<T>(next[f]);
    if (!is_last) request_weights(col + kStepCols);
    __syncwarp();  // Or the compiler would decode first, and leave no time for those to arrive.
    // All of it ahead of the barrier: between the products, each lookup would be waited for.
    Packed8<T> weights[kRunVectors][kLaneFeatures];
#pragma unroll
    for (int vector = 0; vector < kRunVectors; ++vector) {
#pragma unroll
      for (int f = 0; f < kLaneFeatures; ++f)
        weights[vector][f] = reader.template decode<T>(runs[f], vector, shared.tables);
    }
    fetch.finish(shared.x[turn]);
    __syncthreads();
    if (!is_last) request_x(col + kStepCols, shared.x[turn ^ 1]);

    const Place<kStepCols> mine = Place(shared.x[turn]).moved(lane_group(), 2 * lane_pair());
#pragma unroll
    for (int vector = 0; vector < kRunVectors; ++vector) {
#pragma unroll
      for (int n = 0; n < kRows / kTileRows; ++n) {
        const uint4 row =
            *mine.moved(kTileRows * n, vector % 2 + vector / 2 * 8).template words<uint4>();
#pragma unroll
        for (int m = 0; m < kLaneFeatures / 2; ++m)
          add_products(sums.at[m][n], weights[vector][2 * m], weights[vector][2 * m + 1], row);
      }
    }
  }
  float* shares = slice.shares + block * kShareBlockCols + place_in_block;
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
__global__ __launch_bounds__(kThreads, blocks_at_once<Reader>(kRows)) void multiply(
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

constexpr int kAddingWarps = 4;
constexpr int kAddedCols = kLaneFeatures * kWarp;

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
    constexpr int kAtOnce = kMostSumSplits / kRows;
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

// The grid is features by rows. Its time is that of a few trips to memory, so loads come first.
template <typename T, int kRows>
__global__ __launch_bounds__(kAddingWarps* kWarp,
                             4) void add_up(const __grid_constant__ Problem problem) {
  __shared__ __align__(16) float b[kThinMultiple][kAddedCols + 4];
  const int first_col = blockIdx.x * kAddedCols;
  const Part part = problem.parts[problem.part_of(first_col / kShareBlockCols, &Part::first_block)];
  const int lora_rank = static_cast<int>(part.adapter.lora_rank);
  const int first_feature = first_col - part.first_block * kShareBlockCols;
  const int feature = first_feature + lane_index() * kLaneFeatures;
  const int first_row = (blockIdx.y * kAddingWarps + threadIdx.x / kWarp) * kRows;
  const int rank = threadIdx.x % kThinMultiple;
  const auto is_mine = [&](int r) {
    return feature < part.features && first_row + r < problem.x.rows;
  };
  const auto four_of = [&](const Matrix& matrix, int r) {
    return reinterpret_cast<uint2*>(element<T>(matrix, first_row + r, part.first_col + feature));
  };
  await_previous_kernel();

  const auto bias = [&](int f) {
    return part.bias != nullptr && feature + f < part.features ? part.bias[feature + f] : 0;
  };
  const float4 biases{bias(0), bias(1), bias(2), bias(3)};
  uint2 addends[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r)
    addends[r] =
        problem.addend.data != nullptr && is_mine(r) ? *four_of(problem.addend, r) : uint2{};

  // Each turn takes sixteen ranks, and the first one the product too.
  Totals<kRows> totals;
#pragma unroll 1
  for (int first = 0; first == 0 || first < lora_rank; first += kThinMultiple) {
    constexpr int kLines = kAddingWarps * kWarp / kThinMultiple;
    float held[kAddedCols / kLines];
#pragma unroll
    for (int i = 0; i < kAddedCols / kLines; ++i) {
      const int row = first_feature + i * kLines + threadIdx.x / kThinMultiple;
      const bool is_inside = row < part.features && first + rank < lora_rank;
      held[i] = is_inside ? __ldg(part.adapter.b + (row * lora_rank + first + rank)) : 0;
    }
    totals.add_shares(
        problem, first_row, first == 0 ? first_col + lane_index() * kLaneFeatures : -1,
        lora_rank > 0 ? problem.col_of_ranks(part.first_rank_block) + first + rank : -1);
    if (first > 0) __syncthreads();
#pragma unroll
    for (int i = 0; i < kAddedCols / kLines; ++i)
      b[rank][i * kLines + threadIdx.x / kThinMultiple] = part.adapter.scale * held[i];
    __syncthreads();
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

Problem problem_of(const LinearArgs& args) {
  Problem problem{.x = args.in, .addend = args.addend, .out = args.out};
  int first_col = 0;
  for (const LinearPart& part : args.parts) {
    ST_ASSERT(!part.adapter.dropout.active() && first_col % kVector == 0);
    const auto features = static_cast<int>(part.weight.layout.rows);
    problem.parts[problem.part_count++] = {
        features, first_col, problem.feature_blocks, problem.rank_blocks, part.bias, part.adapter};
    first_col += features;
    problem.feature_blocks += blocks_for(features, kShareBlockCols);
    problem.rank_blocks += blocks_for(part.adapter.lora_rank, kThinMultiple);
  }
  problem.shares = reinterpret_cast<float*>(args.workspace.data);
  problem.share_stride =
      static_cast<int>(share_stride(args.out.cols, problem.rank_blocks * kThinMultiple));
  return problem;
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

template <typename T, int kRows, typename Reader>
void launch_both(Stream stream, const LinearArgs& args) {
  Problem problem = problem_of(args);
  Readers<Reader> readers;
  for (int i = 0; i < problem.part_count; ++i) readers.of[i] = Reader(args.parts[i].weight);
  const unsigned down = blocks_for(args.in.rows, kRows);
  split_sum(problem, problem.feature_blocks * down,
            int64_t{current_card().multiprocessors} * blocks_at_once<Reader>(kRows),
            args.workspace.bytes);
  launch(stream, multiply<T, kRows, Reader>,
         {dim3((problem.feature_blocks + problem.rank_blocks) * problem.splits, down), kThreads,
          sizeof(Shared<kRows, Reader>)},
         problem, readers);

  constexpr int kAddedRows = kRows == kTileRows ? 1 : 4;
  launch(stream, add_up<T, kAddedRows>,
         {dim3(problem.feature_blocks * kShareBlockCols / kAddedCols,
               blocks_for(args.in.rows, kAddingWarps * kAddedRows)),
          kAddingWarps * kWarp},
         problem);
}

template <typename Reader>
void launch_with(Stream stream, const LinearArgs& args) {
  with_half_type(args.in.dtype, [&]<typename T>(T) {
    if (args.in.rows <= 2 * kTileRows) return launch_both<T, kTileRows, Reader>(stream, args);
    launch_both<T, 8 * kTileRows, Reader>(stream, args);
  });
}

}  // namespace

void multiply_few_rows(Stream stream, const LinearArgs& args) {
  ST_ASSERT(starts_on_vectors(args.in) && starts_on_vectors(args.out) &&
            starts_on_vectors(args.addend) && !args.fp8);
  if (args.in.rows == 0) return;
  const auto kind_of = [](const LinearPart& part) {
    const Format format = part.weight.layout.format;
    return format == Format::Fp4 ? Format::Nf4 : format;
  };
  // Neighbours of one kind go together.
  for (int64_t first = 0, col = 0; first < std::ssize(args.parts);) {
    const Format kind = kind_of(args.parts[first]);
    int64_t end = first;
    int64_t cols = 0;
    for (; end < std::ssize(args.parts) && kind_of(args.parts[end]) == kind; ++end)
      cols += args.parts[end].weight.layout.rows;
    LinearArgs some = args;
    some.parts = args.parts.subspan(first, end - first);
    some.addend = args.addend.column_range(col, cols);
    some.out = args.out.column_range(col, cols);
    const auto run = kind == Format::Nf4      ? launch_with<FourBitRuns>
                     : kind == Format::Affine ? launch_with<AffineRuns>
                                              : launch_with<DenseRuns>;
    run(stream, some);
    first = end;
    col += cols;
  }
}

}  // namespace shardtune::cuda
