// Builds the operands of a product with LoRA folded in along the sum, in one launch:
//   forward   y  = [x  | thin]   * [W | s B]^T
//   backward  dx = [dy | d_thin] * [W ; A]
// The first blocks of the grid write the narrow pieces; the others unpack tiles of W.
// Bound by writing W.

#include <algorithm>

#include "backend/cuda/fp8.cuh"
#include "backend/cuda/packed.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRowsPerThread = 8;
static_assert(kRowsPerThread == kDenseRowMultiple && kThreads == kNestedBlock);
// Lanes along a row of W: all of a warp, or few when W is written transposed.
constexpr int kWideLanes = kWarp;
constexpr int kNarrowLanes = 8;

struct Part {
  PackedReader weight;
  const float* bias = nullptr;
  Adapter adapter;
  int first_row = 0;
  int thin_col = 0;
  int row_tiles = 0;
};

struct Unpacking {
  Part parts[kMostParts];
  int part_count = 0;
  bool backward = false;
  int in_features = 0;
  int out_features = 0;  // rounded up to a whole vector
  int fold_tiles = 0;    // rows of the grid that write the narrow pieces
  Matrix in;
  Matrix thin;
  UnpackedLinear scratch;
  bool has_bias = false;

  __device__ const Part& part_of_row(int row) const {
    int index = 0;
    while (index + 1 < part_count && row >= parts[index + 1].first_row) ++index;
    return parts[index];
  }
  __device__ const Part& part_of_thin_col(int col) const {
    int index = 0;
    while (index + 1 < part_count && col >= parts[index + 1].thin_col) ++index;
    return parts[index];
  }
};

// Eight of the thin columns of s B, for one output feature. B is block-diagonal over the parts.
__device__ Floats8 scaled_b(const Unpacking& job, int row, int thin_col) {
  const Part& part = job.part_of_row(row);
  const int ranks = static_cast<int>(part.adapter.lora_rank);
  row -= part.first_row;
  Floats8 x;
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    const int rank = thin_col + i - part.thin_col;
    const bool is_inside = rank >= 0 && rank < ranks && row < part.weight.rows();
    x.at[i] = is_inside ? part.adapter.b[int64_t{row} * ranks + rank] * part.adapter.scale : 0;
  }
  return x;
}

// A row of A, or null where it is zero. An adapter with dropout has a masked term of its own.
__device__ const float* row_of_a(const Unpacking& job, int thin_col) {
  const Part& part = job.part_of_thin_col(thin_col);
  const int rank = thin_col - part.thin_col;
  if (rank >= part.adapter.lora_rank || part.adapter.dropout.active()) return nullptr;
  return part.adapter.a + int64_t{rank} * job.in_features;
}

// Calls body(row, first column) for each vector of a matrix, over the blocks that fold.
template <typename Body>
__device__ void for_each_vector(const Unpacking& job, int64_t rows, int64_t cols, Body body) {
  const auto per_row = static_cast<unsigned>(cols / kVector);
  const auto count = static_cast<unsigned>(rows) * per_row;
  const unsigned step = job.fold_tiles * gridDim.x * kThreads;
  for (unsigned index = (blockIdx.y * gridDim.x + blockIdx.x) * kThreads + threadIdx.x;
       index < count; index += step) {
    body(static_cast<int>(index / per_row), static_cast<int>(index % per_row * kVector));
  }
}

template <typename T, bool kFp8>
__device__ void store_weights(const Unpacking& job, int row, int col, const Floats8& x,
                              float factor) {
  if constexpr (kFp8) {
    store_fp8(element<uint8_t>(job.scratch.weights, row, col), x, factor);
  } else {
    store8(element<T>(job.scratch.weights, row, col), x);
  }
}

template <typename T, bool kFp8>
__device__ void fold(const Unpacking& job, float scale) {
  const UnpackedLinear& scratch = job.scratch;
  const float factor = kFp8 ? 1 / (scale * thin_gain(*scratch.maxima)) : 1;
  if (!job.backward) {
    for_each_vector(job, job.out_features, job.thin.cols, [&](int row, int col) {
      store_weights<T, kFp8>(job, row, job.in_features + col, scaled_b(job, row, col), factor);
    });
  } else if constexpr (kFp8) {
    for_each_vector(job, job.in_features, job.thin.cols, [&](int feature, int col) {
      Floats8 x;
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const float* a = row_of_a(job, col + i);
        x.at[i] = a ? a[feature] : 0;
      }
      store_weights<T, kFp8>(job, feature, job.out_features + col, x, factor);
    });
  } else {
    for_each_vector(job, job.thin.cols, job.in_features, [&](int thin_col, int col) {
      const float* a = row_of_a(job, thin_col);
      store_weights<T, kFp8>(job, job.out_features + thin_col, col, a ? load8(a + col) : Floats8{},
                             1);
    });
  }

  if constexpr (kFp8) {
    for_each_vector(job, scratch.weights.rows, kVector,
                    [&](int row, int) { scratch.weight_scales[row] = scale; });
  } else {
    const int64_t spare = round_up(job.in.cols, kVector);
    for_each_vector(job, job.in.rows, job.thin.cols, [&](int row, int col) {
      store8(element<T>(job.in, row, spare + col), load8(element<float>(job.thin, row, col)));
    });
    for_each_vector(job, spare > job.in.cols ? job.in.rows : 0, kVector, [&](int row, int) {
      for (int64_t col = job.in.cols; col < spare; ++col)
        *element<T>(job.in, row, col) = static_cast<T>(0.0F);
    });
  }
  for_each_vector(job, job.has_bias ? job.out_features : 0, kVector, [&](int row, int) {
    const Part& part = job.part_of_row(row);
    const bool has_one = part.bias && row - part.first_row < part.weight.rows();
    static_cast<T*>(scratch.bias)[row] =
        static_cast<T>(has_one ? part.bias[row - part.first_row] : 0);
  });
}

// A thread's rows make two words of FP8 for each of its columns. They turn in shared memory.
[[maybe_unused]] __device__ void unpack_transposed(const Unpacking& job, const Part& part,
                                                   int tile_row, int first_row, int col,
                                                   float factor) {
  constexpr int kTileCols = kNarrowLanes * kVector;
  static_assert(kThreads / kNarrowLanes == kWarp);
  __shared__ uint32_t words[2][kTileCols][kWarp + 1];
  Floats8 rows[4];
  part.weight.read<kRowsPerThread>(first_row, col, [&](int r, const Floats8& x) {
    rows[r % 4] = x;
    if (r % 4 < 3) return;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      words[r / 4][threadIdx.x % kNarrowLanes * kVector + i][threadIdx.x / kNarrowLanes] =
          pack_fp8(rows[0].at[i] * factor, rows[1].at[i] * factor, rows[2].at[i] * factor,
                   rows[3].at[i] * factor);
    }
  });
  __syncthreads();
  const int lane = threadIdx.x % kWarp;
  const int row = tile_row + lane * kRowsPerThread;
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    const int tile_col = threadIdx.x / kWarp * kVector + i;
    const int feature = blockIdx.x * kTileCols + tile_col;
    if (row >= part.weight.rows() || feature >= job.in_features) return;
    *reinterpret_cast<uint2*>(
        element<uint8_t>(job.scratch.weights, feature, part.first_row + row)) = {
        words[0][tile_col][lane], words[1][tile_col][lane]};
  }
}

template <typename T, bool kFp8, int kLanes>
__device__ __forceinline__ void unpack_block(const Unpacking& job) {
  await_previous_kernel();
  const float scale = kFp8 ? fp8_scale(job.scratch.maxima->of_weights) : 1;
  int tile = static_cast<int>(blockIdx.y) - job.fold_tiles;
  if (tile < 0) return fold<T, kFp8>(job, scale);

  int index = 0;
  while (tile >= job.parts[index].row_tiles) tile -= job.parts[index++].row_tiles;
  const Part& part = job.parts[index];
  const int tile_row = tile * (kThreads / kLanes * kRowsPerThread);
  const int first_row = tile_row + threadIdx.x / kLanes * kRowsPerThread;
  const int col = (blockIdx.x * kLanes + threadIdx.x % kLanes) * kVector;
  const float factor = 1 / scale;
  if constexpr (kLanes == kNarrowLanes) {
    unpack_transposed(job, part, tile_row, first_row, col, factor);
  } else {
    // An odd matrix's last row is repeated to the next whole vector. It meets only zeros of dy, and
    // makes columns of y that nothing reads.
    const bool is_inside = first_row < part.weight.rows() && col < job.in_features;
    using Stored = std::conditional_t<kFp8, uint8_t, T>;
    Stored* top = element<Stored>(job.scratch.weights, part.first_row + first_row, col);
    part.weight.read<kRowsPerThread>(first_row, col, [&](int r, const Floats8& x) {
      Stored* to = below(top, r, job.scratch.weights.stride);
      if constexpr (kFp8) {
        const uint2 packed = pack8_fp8(x, factor);
        if (is_inside) *reinterpret_cast<uint2*>(to) = packed;
      } else {
        const Packed8<T> packed = pack8<T>(x);
        if (is_inside) store_packed(to, packed);
      }
    });
  }
}

template <typename T, bool kFp8, int kLanes>
__global__ __launch_bounds__(kThreads, 4) void unpack(const __grid_constant__ Unpacking job) {
  if constexpr (!kFp8 || kMayRunFp8) {
    unpack_block<T, kFp8, kLanes>(job);
  } else {
    __trap();
  }
}

}  // namespace

void unpack_for_product(Stream stream, const UnpackArgs& args, const UnpackedLinear& scratch,
                        Pieces pieces, Matrix in, Matrix thin) {
  const bool backward = args.backward;
  const int lanes = args.fp8 && backward ? kNarrowLanes : kWideLanes;
  Unpacking job{.backward = backward,
                .in_features = static_cast<int>(args.parts[0].weight.layout.cols),
                .in = in,
                .thin = thin,
                .scratch = scratch};
  ST_ASSERT(args.parts.size() <= kMostParts && starts_on_vectors(in));
  const bool with_frozen = scratch.weights && pieces != Pieces::Changing;
  unsigned row_tiles = 0;
  int thin_col = 0;
  for (const auto& [weight, bias, adapter] : args.parts) {
    ST_ASSERT(job.out_features % kVector == 0);
    const unsigned tiles =
        with_frozen ? blocks_for(weight.layout.rows, kThreads / lanes * kRowsPerThread) : 0;
    job.parts[job.part_count++] = {PackedReader(weight), bias,     adapter,
                                   job.out_features,     thin_col, static_cast<int>(tiles)};
    job.has_bias = job.has_bias || (bias != nullptr && !backward);
    job.out_features += static_cast<int>(weight.layout.rows);
    thin_col += static_cast<int>(thin_width(adapter.lora_rank));
    row_tiles += tiles;
  }
  job.out_features = static_cast<int>(round_up(job.out_features, kVector));
  job.thin.cols = thin_col;
  if (!with_frozen && !args.fp8 && thin_col == 0 && !job.has_bias && in.cols % kVector == 0) return;

  const unsigned across = blocks_for(job.in_features, lanes * kVector);
  const int64_t fold_rows = std::max<int64_t>({in.rows, job.out_features, job.in_features});
  const int64_t folded = pieces == Pieces::Frozen ? 0 : fold_rows * std::max(1, thin_col / kVector);
  job.fold_tiles = static_cast<int>(blocks_for(folded, int64_t{across} * kThreads));
  const Grid grid{{across, job.fold_tiles + row_tiles}, kThreads};
  if (args.fp8) {
    with_half_type(in.dtype, [&]<typename T>(T) {
      launch(stream, backward ? unpack<T, true, kNarrowLanes> : unpack<T, true, kWideLanes>, grid,
             job);
    });
  } else {
    with_type(in.dtype,
              [&]<typename T>(T) { launch(stream, unpack<T, false, kWideLanes>, grid, job); });
  }
}

}  // namespace shardtune::cuda
