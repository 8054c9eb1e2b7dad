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

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kWarpFeatures = 32;
constexpr int kBlockFeatures = kWarps * kWarpFeatures;
// The four lanes that share a row of a fragment take a run each. A sum may go in any order, as
// long as x follows it.
constexpr int kStepCols = 4 * kRunCols;
constexpr int kFewestSteps = 2;
constexpr int kTileRows = 8;

struct Part {
  int features;
  int first_col;  // of the output
  int thin_col;   // of the shares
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
  Matrix shares;  // f32 [splits * rows, out's columns and then thin's]

  __device__ int part_of(int block, int Part::*first) const {
    int index = part_count - 1;
    while (parts[index].*first > block) --index;
    return index;
  }
  __device__ float sum_of_shares(int row, int col) const {
    const float* share = element<float>(shares, row, col);
    float sum = 0;
#pragma unroll
    for (int split = 0; split < kMostSumSplits; ++split)
      sum += split < splits ? share[split * x.rows * shares.stride] : 0;
    return sum;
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
  int first_row = static_cast<int>(blockIdx.z) * kRows;
  int first_col = static_cast<int>(blockIdx.y) * problem.split_cols;
  Rows<T> x = Rows<T>(problem.x, 0, static_cast<int>(problem.x.rows), 0,
                      min(static_cast<int>(problem.x.cols), first_col + problem.split_cols))
                  .from(first_row, first_col);

  __device__ float& share(int row, int col) const {
    return *element<float>(problem.shares, blockIdx.y * problem.x.rows + first_row + row, col);
  }
};

// sums += [upper; lower] * x^T, where each holds the same eight columns of a lane's row.
template <typename T>
__device__ void add_products(float4& sums, const Packed8<T>& upper, const Packed8<T>& lower,
                             uint4 x) {
  mma<T>(sums, {upper.words[0], lower.words[0], upper.words[1], lower.words[1]}, {x.x, x.y});
  mma<T>(sums, {upper.words[2], lower.words[2], upper.words[3], lower.words[3]}, {x.z, x.w});
}

template <int kRows>
using Tile = TileBytes<kRows, kStepCols>;

template <typename T, int kRows, typename Reader>
__device__ void multiply_weights(const Slice<T, kRows>& slice, const Part& part,
                                 const Reader& reader, Tile<kRows> (&tiles)[2]) {
  __shared__ typename Reader::Tables tables;
  constexpr int kLaneFeatures = kWarpFeatures / 8;
  const Rows<T>& x = slice.x;
  const int feature = (blockIdx.x - part.first_block) * kBlockFeatures +
                      threadIdx.x / kWarp * kWarpFeatures + lane_group();

  Fetch<kRows, kStepCols, kThreads> fetch;
  typename Reader::Run next[kLaneFeatures];
  // Past the edges x is zero, and any weight will do.
  const auto request = [&](int col, Tile<kRows>& tile) {
#pragma unroll
    for (int f = 0; f < kLaneFeatures; ++f) {
      next[f] = reader.load(min(feature + 8 * f, part.features - 1),
                            slice.first_col + min(col + lane_pair() * kRunCols, x.cols - kRunCols));
    }
    // Vector v of lane p's run lies at 2 p + v % 2 + 8 (v / 2), where no two lanes share a bank.
    fetch.gather(
        [&](int, int row, int tile_col) {
          const int place = tile_col / kVector;
          const int from = col + place / 2 % 4 * kRunCols + (place % 2 + place / 8 * 2) * kVector;
          return x.has(row, from) ? x.at(row, from) : nullptr;
        },
        tile);
  };
  request(0, tiles[0]);
  reader.fill(tables);

  Sums<kWarpFeatures, kRows> sums{};
  for (int col = 0, turn = 0; col < x.cols; col += kStepCols, turn ^= 1) {
    typename Reader::Run runs[kLaneFeatures];
#pragma unroll
    for (int f = 0; f < kLaneFeatures; ++f) runs[f] = next[f];
    fetch.finish(tiles[turn]);
    __syncthreads();
    if (col + kStepCols < x.cols) request(col + kStepCols, tiles[turn ^ 1]);
    const Place<kStepCols> mine = Place(tiles[turn]).moved(lane_group(), 2 * lane_pair());
#pragma unroll
    for (int vector = 0; vector < kRunVectors; ++vector) {
      Packed8<T> weights[kLaneFeatures];
#pragma unroll
      for (int f = 0; f < kLaneFeatures; ++f)
        weights[f] = reader.template decode<T>(runs[f], vector, tables);
#pragma unroll
      for (int n = 0; n < kRows / kTileRows; ++n) {
        const uint4 row =
            *mine.moved(kTileRows * n, vector % 2 + vector / 2 * 8).template words<uint4>();
#pragma unroll
        for (int m = 0; m < kLaneFeatures / 2; ++m)
          add_products(sums.at[m][n], weights[2 * m], weights[2 * m + 1], row);
      }
    }
  }
  sums.for_each([&](float sum, int r, int c) {
    const int row = 2 * lane_pair() + sums.col_of(c);
    const int col = feature + sums.row_of(r);
    if (row < x.count && col < part.features) slice.share(row, part.first_col + col) = sum;
  });
}

// Sixteen rows of an adapter's A. The warps take its columns in turn.
template <typename T, int kRows>
__device__ void multiply_adapter(const Slice<T, kRows>& slice, const Part& part, int block,
                                 float (&of_warps)[kWarps][kRows][kThinMultiple]) {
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
      add_products(sums.at[0][n], a[0], a[1], load_or_zeros(x.at(row, col), row < x.count));
    }
  }
  sums.for_each([&](float sum, int r, int c) {
    of_warps[warp][2 * lane_pair() + sums.col_of(c)][lane_group() + sums.row_of(r)] = sum;
  });
  __syncthreads();
  const int rank = threadIdx.x % kThinMultiple;
  for (int row = threadIdx.x / kThinMultiple; row < min(kRows, x.count);
       row += kThreads / kThinMultiple) {
    float sum = 0;
#pragma unroll
    for (int other = 0; other < kWarps; ++other) sum += of_warps[other][row][rank];
    slice.share(row, part.thin_col + first_rank + rank) = sum;
  }
}

// How many blocks should fit the registers of a multiprocessor.
template <typename Reader>
constexpr int blocks_at_once(int rows) {
  return sizeof(typename Reader::Run) > sizeof(FourBitRuns::Run) ? (rows > 16 ? 2 : 3)
                                                                 : (rows > 16 ? 3 : 5);
}

// The grid is blocks of features and then of ranks, by splits, by rows.
template <typename T, int kRows, typename Reader>
__global__ __launch_bounds__(kThreads, blocks_at_once<Reader>(kRows)) void multiply(
    const __grid_constant__ Problem problem, const __grid_constant__ Readers<Reader> readers) {
  __shared__ union {
    Tile<kRows> tiles[2];
    float of_warps[kWarps][kRows][kThinMultiple];
  } shared;
  await_previous_kernel();
  if constexpr (kHasTensorCoresFor<T>) {
    const Slice<T, kRows> slice{problem};
    if (const int block = blockIdx.x - problem.feature_blocks; block >= 0) {
      const Part& part = problem.parts[problem.part_of(block, &Part::first_rank_block)];
      multiply_adapter(slice, part, block, shared.of_warps);
    } else {
      const int index = problem.part_of(blockIdx.x, &Part::first_block);
      multiply_weights(slice, problem.parts[index], readers.of[index], shared.tiles);
    }
  } else {
    __trap();
  }
}

// A thread takes one feature of kRows rows. The grid is blocks of features by rows.
template <typename T, int kRows>
__global__ __launch_bounds__(kThreads) void add_up(const __grid_constant__ Problem problem) {
  static_assert(kThreads == kBlockFeatures && kRows * kThinMultiple <= kThreads);
  __shared__ float b[kBlockFeatures][kThinMultiple + 1];
  __shared__ __align__(16) float thin[kRows][kThinMultiple];
  await_previous_kernel();
  const Part& part = problem.parts[problem.part_of(blockIdx.x, &Part::first_block)];
  const Adapter& adapter = part.adapter;
  const int first_feature = (blockIdx.x - part.first_block) * kBlockFeatures;
  const auto feature_at = [&](int i) { return min(first_feature + i, part.features - 1); };
  const auto row_at = [&](int r) {
    return min(static_cast<int>(blockIdx.y) * kRows + r, static_cast<int>(problem.x.rows) - 1);
  };
  const int col = part.first_col + feature_at(threadIdx.x);

  float sums[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    sums[r] =
        problem.sum_of_shares(row_at(r), col) +
        (part.bias != nullptr ? part.bias[feature_at(threadIdx.x)] : 0) +
        (problem.addend.data ? static_cast<float>(*element<T>(problem.addend, row_at(r), col)) : 0);
  }
  for (int first = 0; first < adapter.lora_rank; first += kThinMultiple) {
    const int line = threadIdx.x / kThinMultiple;
    const int place = threadIdx.x % kThinMultiple;
    if (first > 0) __syncthreads();
#pragma unroll
    for (int i = 0; i < kBlockFeatures; i += kThreads / kThinMultiple) {
      b[line + i][place] = first + place < adapter.lora_rank
                               ? adapter.b[feature_at(line + i) * adapter.lora_rank + first + place]
                               : 0;
    }
    if (line < kRows) {
      thin[line][place] =
          adapter.scale * problem.sum_of_shares(row_at(line), part.thin_col + first + place);
    }
    __syncthreads();
#pragma unroll
    for (int rank = 0; rank < kThinMultiple; ++rank) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) sums[r] += thin[r][rank] * b[threadIdx.x][rank];
    }
  }
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    if (first_feature + threadIdx.x < part.features && blockIdx.y * kRows + r < problem.x.rows)
      *element<T>(problem.out, row_at(r), col) = static_cast<T>(sums[r]);
  }
}

Problem problem_of(const LinearArgs& args) {
  Problem problem{.x = args.in, .addend = args.addend, .out = args.out};
  int first_col = 0;
  for (const LinearPart& part : args.parts) {
    ST_ASSERT(!part.adapter.dropout.active());
    const auto features = static_cast<int>(part.weight.layout.rows);
    problem.parts[problem.part_count++] = {
        features,
        first_col,
        static_cast<int>(args.out.cols + problem.rank_blocks * kThinMultiple),
        problem.feature_blocks,
        problem.rank_blocks,
        part.bias,
        part.adapter};
    first_col += features;
    problem.feature_blocks += blocks_for(features, kBlockFeatures);
    problem.rank_blocks += blocks_for(part.adapter.lora_rank, kThinMultiple);
  }
  const int64_t width = share_stride(args.out.cols, problem.rank_blocks * kThinMultiple);
  problem.shares = {args.workspace.data, DType::F32,
                    args.workspace.bytes / (width * size_of(DType::F32)), width, width};
  return problem;
}

// As many splits as give every block a place at once.
void split_sum(Problem& problem, int64_t blocks, int64_t places) {
  const int64_t steps = ceil_div(problem.x.cols, kStepCols);
  const int64_t most = std::min({int64_t{kMostSumSplits}, ceil_div(steps, kFewestSteps),
                                 problem.shares.rows / problem.x.rows});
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
  const unsigned across = problem.feature_blocks + problem.rank_blocks;
  const unsigned down = blocks_for(args.in.rows, kRows);
  split_sum(problem, across * down,
            int64_t{current_card().multiprocessors} * blocks_at_once<Reader>(kRows));
  launch(stream, multiply<T, kRows, Reader>,
         {{across, static_cast<unsigned>(problem.splits), down}, kThreads}, problem, readers);

  const bool is_short = args.in.rows <= kTileRows;
  launch(stream, is_short ? add_up<T, 1> : add_up<T, kTileRows>,
         {{static_cast<unsigned>(problem.feature_blocks),
           blocks_for(args.in.rows, is_short ? 1 : kTileRows)},
          kThreads},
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
  ST_ASSERT(starts_on_vectors(args.in) && !args.fp8);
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
