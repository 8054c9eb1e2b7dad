// The short convolution. A thread takes eight columns of a few rows, so the L1 cache serves all but
// the first read of each.

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kRows = 8;

template <typename T>
__global__ void convolve_rows(const __grid_constant__ ConvolveArgs args) {
  await_previous_kernel();
  const int64_t first = int64_t{blockIdx.x} * kRows;
  const int col = (blockIdx.y * kThreads + threadIdx.x) * kVector;
  if (col >= args.out.cols) return;
  Floats8 sums[kRows] = {};
  for (int d = 0; d < args.width; ++d) {
    const Floats8 taps = load8(args.taps + d * args.out.cols + col);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const ConvolveArgs::Source from = args.source(min(first + r, args.out.rows - 1), d);
      const Floats8 x = from.matrix ? load8(element<T>(*from.matrix, from.row, col)) : Floats8{};
#pragma unroll
      for (int i = 0; i < kVector; ++i) sums[r].at[i] += taps.at[i] * x.at[i];
    }
  }
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    if (first + r < args.out.rows) store8(element<T>(args.out, first + r, col), sums[r]);
  }
}

}  // namespace

void convolve(Stream stream, const ConvolveArgs& args) {
  ST_ASSERT(is_whole_vectors(args.x) && is_whole_vectors(args.out));
  const Grid grid{{blocks_for(args.out.rows, kRows), blocks_for(args.out.cols, kThreads * kVector)},
                  kThreads};
  with_type(args.x.dtype, [&]<typename T>(T) { launch(stream, convolve_rows<T>, grid, args); });
}

}  // namespace shardtune::cuda
