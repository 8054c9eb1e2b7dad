// DoRA, LoRA on an embedding, and a head's trained rows. adapter_args.h has the contracts.

#include "backend/cuda/packed.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kNormThreads = 256;  // as PackedReader needs
constexpr int kNormRows = 8;
constexpr int kThreads = 128;
constexpr int kRescaleRows = 32;

// A block takes a few whole rows, which share its loads of A, and sums them in a fixed order.
__global__ __launch_bounds__(kNormThreads) void measure_rows(
    const __grid_constant__ PackedReader weight, int cols, Adapter adapter, float* norms) {
  await_previous_kernel();
  const int first_row = blockIdx.x * kNormRows;
  const int ranks = static_cast<int>(adapter.lora_rank);
  float squares[kNormRows] = {};
  for (int start = 0; start < cols; start += kNormThreads * kVector) {
    const int col = start + threadIdx.x * kVector;
    const bool is_inside = col < cols;
    Floats8 update[kNormRows] = {};
    for (int rank = 0; is_inside && rank < ranks; ++rank) {
      const Floats8 a = load8(adapter.a + int64_t{rank} * cols + col);
#pragma unroll
      for (int r = 0; r < kNormRows; ++r) {
        const float b = adapter.b[int64_t{min(first_row + r, weight.rows() - 1)} * ranks + rank];
#pragma unroll
        for (int i = 0; i < kVector; ++i) update[r].at[i] += b * a.at[i];
      }
    }
    weight.read<kNormRows>(first_row, col, [&](int r, const Floats8& x) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const float value = x.at[i] + adapter.scale * update[r].at[i];
        squares[r] += is_inside ? value * value : 0;
      }
    });
    __syncthreads();  // The next read writes its tables again.
  }
#pragma unroll
  for (int r = 0; r < kNormRows; ++r) {
    const float sum = reduce_row(squares[r]);
    if (threadIdx.x == 0 && first_row + r < weight.rows()) norms[first_row + r] = sqrtf(sum);
  }
}

// A thread takes eight columns of a run of rows. Bandwidth-bound.
template <typename T, bool kBackward>
__global__ __launch_bounds__(kThreads) void rescale_columns(RescaleArgs args) {
  await_previous_kernel();
  const int64_t col = (blockIdx.y * kThreads + threadIdx.x) * kVector;
  const int64_t inside = args.out.cols - col;
  if (inside <= 0) return;
  Floats8 factors{};
  Floats8 shifts{};
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    if (i >= inside) continue;
    factors.at[i] = args.factor(col + i);
    shifts.at[i] = args.shift(col + i);
  }

  [[maybe_unused]] Floats8 sums{};
  const int64_t first = int64_t{blockIdx.x} * kRescaleRows;
  const int64_t end = min(first + kRescaleRows, args.out.rows);
#pragma unroll 4
  for (int64_t row = first; row < end; ++row) {
    Floats8 x = load8(element<T>(args.in, row, col));
    if constexpr (kBackward) {
      const Floats8 y = load8(element<T>(args.y, row, col));
#pragma unroll
      for (int i = 0; i < kVector; ++i) sums.at[i] += x.at[i] * (y.at[i] - shifts.at[i]);
    }
#pragma unroll
    for (int i = 0; i < kVector; ++i)
      x.at[i] = i < inside ? x.at[i] * factors.at[i] + (kBackward ? 0 : shifts.at[i]) : 0;
    store8(element<T>(args.out, row, col), x);
  }
  if constexpr (kBackward) {
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      if (i < inside) atomicAdd(args.magnitude_grad + col + i, args.gradient(col + i, sums.at[i]));
    }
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
  launch(stream, measure_rows, {blocks_for(layout.rows, kNormRows), kNormThreads},
         PackedReader(part.weight), static_cast<int>(layout.cols), part.adapter, norms);
}

void rescale(Stream stream, const RescaleArgs& args, bool backward) {
  ST_ASSERT(starts_on_vectors(args.in) && starts_on_vectors(args.out) && starts_on_vectors(args.y));
  const Grid grid{
      {blocks_for(args.out.rows, kRescaleRows), blocks_for(args.out.cols, kThreads * kVector)},
      kThreads};
  with_type(args.out.dtype, [&]<typename T>(T) {
    launch(stream, backward ? rescale_columns<T, true> : rescale_columns<T, false>, grid, args);
  });
}

void embed_adapter(Stream stream, const EmbedAdapterArgs& args) {
  launch(stream, add_embedded_update, {blocks_for(args.out.rows, 1), kThreads}, args);
}

void swap_columns(Stream stream, const SwapColumnsArgs& args) {
  launch(stream, exchange_columns, {blocks_for(args.narrow.rows, 1), kThreads}, args);
}

}  // namespace shardtune::cuda
