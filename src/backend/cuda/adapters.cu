// DoRA, LoRA on an embedding, and a head's trained rows. adapter_args.h has the contracts.

#include "backend/cuda/packed.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 128;

constexpr int kNormThreads = 256;  // as PackedReader needs
constexpr int kNormRows = 8;       // of a thread
constexpr int kNormGroups = 2;     // of threads, which take other rows and so share loads of A
constexpr int kNormLanes = kNormThreads / kNormGroups;
constexpr int kNormRanks = 16;

// A block takes a few whole rows, and sums them in a fixed order. Bound by forming B * A in f32.
__global__ __launch_bounds__(kNormThreads,
                             2) void measure_rows(const __grid_constant__ PackedReader weight,
                                                  int cols, Adapter adapter, float* norms) {
  static_assert(kNormRanks * kNormGroups * kNormRows == kNormThreads);
  __shared__ __align__(16) float scaled_b[kNormRanks][kNormGroups][kNormRows];
  __shared__ float of_warp[kNormGroups][kNormRows][kNormLanes / kWarp];
  await_previous_kernel();
  const int group = threadIdx.x / kNormLanes;
  const int block_row = blockIdx.x * kNormGroups * kNormRows;
  const int ranks = static_cast<int>(adapter.lora_rank);
  const int row_of_b = min(block_row + threadIdx.x % (kNormGroups * kNormRows), weight.rows() - 1);
  float squares[kNormRows] = {};
  for (int start = 0; start < cols; start += kNormLanes * kVector) {
    const int col = start + threadIdx.x % kNormLanes * kVector;
    Floats8 sums[kNormRows];
    weight.read<kNormRows>(block_row + group * kNormRows, col,
                           [&](int r, const Floats8& x) { sums[r] = x; });
    for (int first = 0; first < ranks; first += kNormRanks) {
      if (start == 0 || ranks > kNormRanks) {
        const int rank = first + threadIdx.x / (kNormGroups * kNormRows);
        __syncthreads();
        (&scaled_b[0][0][0])[threadIdx.x] =
            rank < ranks ? adapter.scale * adapter.b[int64_t{row_of_b} * ranks + rank] : 0;
        __syncthreads();
      }
      const float* a_of_col = adapter.a + min(col, cols - kVector);
#pragma unroll
      for (int rank = 0; rank < kNormRanks; ++rank) {
        const Floats8 a = load8(a_of_col + min(first + rank, ranks - 1) * cols);
        const Floats8 b = load8(scaled_b[rank][group]);
#pragma unroll
        for (int i = 0; i < kNormRows * kVector; ++i)
          sums[i / kVector].at[i % kVector] += b.at[i / kVector] * a.at[i % kVector];
      }
    }
#pragma unroll
    for (int i = 0; i < kNormRows * kVector; ++i) {
      const float value = sums[i / kVector].at[i % kVector];
      if (col < cols) squares[i / kVector] += value * value;
    }
    __syncthreads();  // The next read writes its tables again.
  }
#pragma unroll
  for (int r = 0; r < kNormRows; ++r)
    of_warp[group][r][threadIdx.x % kNormLanes / kWarp] = reduce_lanes(squares[r]);
  __syncthreads();
  if (threadIdx.x >= kNormGroups * kNormRows ||
      block_row + static_cast<int>(threadIdx.x) >= weight.rows())
    return;
  float sum = 0;
  for (const float part : of_warp[threadIdx.x / kNormRows][threadIdx.x % kNormRows]) sum += part;
  norms[block_row + threadIdx.x] = sqrtf(sum);
}

constexpr int kRescaleWarps = 8;
constexpr int kRescaleCols = kWarp * kVector;
constexpr int kRowsAtOnce = 4;
template <bool kBackward>
constexpr int kRescaleRows = kRescaleWarps* kRowsAtOnce*(kBackward ? 4 : 2);

// A block's warps take other rows of the same columns. Bandwidth-bound.
template <typename T, bool kBackward>
__global__ __launch_bounds__(kRescaleCols) void rescale_columns(RescaleArgs args, unsigned across) {
  static_assert(kRescaleWarps * kWarp == kRescaleCols);
  __shared__ __align__(16) float table[kRescaleWarps][kRescaleCols];
  await_previous_kernel();
  const int warp = threadIdx.x / kWarp;
  const int64_t block_col = blockIdx.x % across * kRescaleCols;
  const int64_t own_col = block_col + threadIdx.x;
  table[0][threadIdx.x] = own_col < args.out.cols ? args.factor(own_col) : 0;
  table[1][threadIdx.x] = own_col < args.out.cols ? args.shift(own_col) : 0;
  __syncthreads();
  const Floats8 factors = load8(&table[0][lane_index() * kVector]);
  const Floats8 shifts = load8(&table[1][lane_index() * kVector]);

  const int64_t col = block_col + lane_index() * kVector;
  const auto inside = static_cast<int>(min(args.out.cols - col, int64_t{kVector}));
  const int64_t first = int64_t{blockIdx.x / across} * kRescaleRows<kBackward>;
  const int64_t end = inside > 0 ? min(first + kRescaleRows<kBackward>, args.out.rows) : 0;
  [[maybe_unused]] Floats8 sums{};
  for (int64_t row = first + warp * kRowsAtOnce; row < end; row += kRescaleWarps * kRowsAtOnce) {
    // `out` may be `in`, so the compiler would not move a load above a store.
    Packed8<T> in[kRowsAtOnce];
    [[maybe_unused]] Packed8<T> ys[kRowsAtOnce];
#pragma unroll
    for (int r = 0; r < kRowsAtOnce; ++r) {
      in[r] = load_packed(element<T>(args.in, min(row + r, end - 1), col));
      if constexpr (kBackward) ys[r] = load_packed(element<T>(args.y, min(row + r, end - 1), col));
    }
#pragma unroll
    for (int r = 0; r < kRowsAtOnce; ++r) {
      const bool is_inside = row + r < end;
      Floats8 x = unpack8(in[r]);
      if constexpr (kBackward) {
        const Floats8 y = unpack8(ys[r]);
#pragma unroll
        for (int i = 0; i < kVector; ++i)
          sums.at[i] += is_inside ? x.at[i] * (y.at[i] - shifts.at[i]) : 0;
      }
#pragma unroll
      for (int i = 0; i < kVector; ++i)
        x.at[i] = i < inside ? x.at[i] * factors.at[i] + (kBackward ? 0 : shifts.at[i]) : 0;
      if (is_inside) store8(element<T>(args.out, row + r, col), x);
    }
  }
  if constexpr (kBackward) {
    __syncthreads();
    store8(&table[warp][lane_index() * kVector], sums);
    __syncthreads();
    float sum = 0;
    for (const auto& of_warp : table) sum += of_warp[threadIdx.x];
    if (own_col < args.out.cols)
      atomicAdd(args.magnitude_grad + own_col, args.gradient(own_col, sum));
  }
}

// A block takes a row.
__global__ void add_embedded_update(EmbedAdapterArgs args) {
  await_previous_kernel();
  const int64_t row = blockIdx.x;
  const int64_t ranks = args.adapter.lora_rank;
  const float* a = args.adapter.a + args.ids[row] * ranks;
  const float row_scale = args.row_scales ? args.row_scales[row] : 1;
  for (int64_t rank = threadIdx.x; rank < args.thin.cols; rank += kThreads)
    *element<float>(args.thin, row, rank) = rank < ranks ? a[rank] * row_scale : 0;
  for (int64_t col = threadIdx.x; col < args.out.cols; col += kThreads) {
    float sum = 0;
    for (int64_t rank = 0; rank < ranks; ++rank)
      sum += a[rank] * args.adapter.b[col * ranks + rank];
    store_at(args.out, row, col,
             load_at(args.out, row, col) + sum * row_scale * args.adapter.scale);
  }
}

__global__ void exchange_columns(SwapColumnsArgs args) {
  await_previous_kernel();
  const int64_t row = blockIdx.x;
  for (int64_t j = threadIdx.x; j < args.narrow.cols; j += kThreads) {
    const auto col = static_cast<int64_t>(args.columns[j]);
    const float leaving = load_at(args.wide, row, col);
    store_at(args.wide, row, col, load_at(args.narrow, row, j) + (args.bias ? args.bias[col] : 0));
    store_at(args.narrow, row, j, leaving);
  }
}

}  // namespace

void row_norms(Stream stream, const LinearPart& part, float* norms) {
  const PackedLayout& layout = part.weight.layout;
  launch(stream, measure_rows, {blocks_for(layout.rows, kNormGroups * kNormRows), kNormThreads},
         PackedReader(part.weight), static_cast<int>(layout.cols), part.adapter, norms);
}

void rescale(Stream stream, const RescaleArgs& args, bool backward) {
  ST_ASSERT(starts_on_vectors(args.in) && starts_on_vectors(args.out) && starts_on_vectors(args.y));
  const unsigned across = blocks_for(args.out.cols, kRescaleCols);
  const int rows = backward ? kRescaleRows<true> : kRescaleRows<false>;
  const Grid grid{across * blocks_for(args.out.rows, rows), kRescaleCols};
  with_type(args.out.dtype, [&]<typename T>(T) {
    launch(stream, backward ? rescale_columns<T, true> : rescale_columns<T, false>, grid, args,
           across);
  });
}

void embed_adapter(Stream stream, const EmbedAdapterArgs& args) {
  launch(stream, add_embedded_update, {blocks_for(args.out.rows, 1), kThreads}, args);
}

void swap_columns(Stream stream, const SwapColumnsArgs& args) {
  launch(stream, exchange_columns, {blocks_for(args.narrow.rows, 1), kThreads}, args);
}

}  // namespace shardtune::cuda
