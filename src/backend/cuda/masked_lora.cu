// With dropout, an adapter's share of the input's gradient is masked, and so cannot be folded into
// the product. It is written first, for the product to add to. Bound by that write.

#include <algorithm>

#include "backend/cuda/thin_fragments.cuh"

namespace shardtune::cuda {
namespace {

using namespace thin;

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kMostTiles = 4;

struct Terms {
  ThinTile tiles[kMostTiles];
  Matrix addend;
  Matrix out;
  int block_rows = 0;
};

// What a lane needs of one tile for one step.
struct StepRows {
  float4 d_thin[2];
  uint32_t keys[2];

  // Rows past the end repeat the last.
  __device__ void load(const ThinTile& tile, int first_row, int rows) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = min(first_row + row_of(half), rows - 1);
      d_thin[half] =
          reinterpret_cast<const float4*>(below(tile.thin_in, row, tile.thin_stride))[lane_pair()];
      keys[half] = tile.dropout.row_keys[row];
    }
  }
};

template <typename T>
__device__ void add_term(const ThinTile& tile, const StepRows& rows, const Piece<T>& turned_factor,
                         int first_col, Floats8 (&sums)[kLaneVectors]) {
  const auto& [upper, lower] = rows.d_thin;
  const uint4 left{pack_pair<T>(upper.x, upper.z), pack_pair<T>(lower.x, lower.z),
                   pack_pair<T>(upper.y, upper.w), pack_pair<T>(lower.y, lower.w)};
  const uint32_t keys[] = {tile.dropout.mixed(rows.keys[0]), tile.dropout.mixed(rows.keys[1])};
  const uint32_t threshold = tile.dropout.threshold();
  const auto add_pair = [&](int v, int w, float low, float high) {
    const uint2 draws = draws_of_pair(keys[v % 2], (first_col + col_of(v)) / 2U + w);
    if (draws.x >= threshold) sums[v].at[2 * w] += low * tile.scale;
    if (draws.y >= threshold) sums[v].at[2 * w + 1] += high * tile.scale;
  };
  for_each_word([&](int v, int w) {
    if (v % 2 != 0) return;
    float4 term{};
    mma<T>(term, left, {turned_factor[v].words[w], turned_factor[v + 1].words[w]});
    add_pair(v, w, term.x, term.y);
    add_pair(v + 1, w, term.z, term.w);
  });
}

// A warp keeps A for its columns, and goes down the block's rows.
template <typename T, int kTiles>
__global__ __launch_bounds__(kThreads) void write_terms(const __grid_constant__ Terms terms) {
  await_previous_kernel();
  const Matrix& out = terms.out;
  const int first_col = (blockIdx.x * kWarps + threadIdx.x / kWarp) * kWarpCols;
  int row = blockIdx.y * terms.block_rows;
  const int end = min(row + terms.block_rows, static_cast<int>(out.rows));
  Piece<T> factors[kTiles];
  StepRows next[kTiles];
#pragma unroll
  for (int t = 0; t < kTiles; ++t) {
    next[t].load(terms.tiles[t], row, end);
    load_factor(terms.tiles[t], first_col, factors[t]);
    for_each_word(
        [&](int v, int w) { factors[t][v].words[w] = transpose_fragment(factors[t][v].words[w]); });
  }

  for (; row < end; row += kStepRows) {
    const Place place{row, end - row, first_col, static_cast<int>(out.cols)};
    Floats8 sums[kLaneVectors] = {};
#pragma unroll
    for (int v = 0; v < kLaneVectors; ++v) {
      if (terms.addend.data && place.has(v)) sums[v] = load8(place.in<T>(terms.addend, v));
    }
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      const StepRows current = next[t];
      next[t].load(terms.tiles[t], row + kStepRows, end);
      add_term(terms.tiles[t], current, factors[t], first_col, sums);
    }
#pragma unroll
    for (int v = 0; v < kLaneVectors; ++v) {
      if (place.has(v)) store8(place.in<T>(out, v), sums[v]);
    }
  }
}

// For fp32 runs: one tile, a block for each row.
__global__ void write_plain_term(const __grid_constant__ Terms terms) {
  await_previous_kernel();
  const ThinTile& tile = terms.tiles[0];
  const int64_t row = blockIdx.x;
  const uint32_t key = tile.dropout.key_of_row(row);
  for (int col = threadIdx.x; col < tile.cols; col += kThreads) {
    float term = 0;
    for (int rank = 0; rank < tile.ranks; ++rank)
      term +=
          tile.thin_in[row * tile.thin_stride + rank] * tile.factor[rank * tile.rank_step + col];
    *element<float>(terms.out, row, col) =
        (tile.dropout.keeps(key, col) ? term * tile.scale : 0) +
        (terms.addend.data ? *element<float>(terms.addend, row, col) : 0);
  }
}

void write_on_tensor_cores(Stream stream, Terms terms, size_t tiles) {
  with_half_type(terms.out.dtype, [&]<typename T>(T) {
    const auto kernel =
        std::array{write_terms<T, 1>, write_terms<T, 2>, write_terms<T, 3>, write_terms<T, 4>}.at(
            tiles - 1);
    const unsigned across = blocks_for(terms.out.cols, kWarps * kWarpCols);
    terms.block_rows = static_cast<int>(
        choose_block_rows(terms.out.rows, across, resident_blocks(kernel, kThreads, 0), kStepRows));
    launch(stream, kernel, {{across, blocks_for(terms.out.rows, terms.block_rows)}, kThreads},
           terms);
  });
}

}  // namespace

Matrix with_masked_lora(Stream stream, const LinearArgs& args) {
  std::vector<ThinTile> tiles = tiles_of_a(args.parts, args.thin, {});
  std::erase_if(tiles, [](const ThinTile& tile) { return !tile.dropout.active(); });
  const bool is_plain = args.out.dtype == DType::F32;
  const size_t at_once = is_plain ? 1 : kMostTiles;
  Terms terms{.addend = args.addend, .out = args.out};
  for (size_t first = 0; first < tiles.size(); first += at_once) {
    const size_t count = std::min(at_once, tiles.size() - first);
    std::copy_n(tiles.begin() + first, count, terms.tiles);
    if (is_plain) {
      launch(stream, write_plain_term, {blocks_for(args.out.rows, 1), kThreads}, terms);
    } else {
      write_on_tensor_cores(stream, terms, count);
    }
    terms.addend = args.out;
  }
  return terms.addend;
}

}  // namespace shardtune::cuda
