// From rows to examples: sums over segments, and a loss over those sums. There is little to do,
// so a block takes a segment or an example. Sums keep one order, so equal rows give equal bits.

#include "backend/cuda/device.cuh"
#include "backend/formula.h"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 256;

__device__ float weight_of(const SegmentSumArgs& args, int64_t row) {
  return args.weights ? args.weights[row] : 1;
}

__global__ void sum_segments(SegmentSumArgs args) {
  await_previous_kernel();
  const int segment = blockIdx.x;
  const int col = blockIdx.y;
  float sum = 0;
  for (int row = args.offsets[segment] + threadIdx.x; row < args.offsets[segment + 1];
       row += kThreads)
    sum += weight_of(args, row) * *element<float>(args.rows, row, col);
  sum = reduce_row(sum);
  if (threadIdx.x == 0) *element<float>(args.sums, segment, col) = sum;
}

// One more block than there are segments clears the rows past the last.
__global__ void spread_segments(SegmentSumArgs args) {
  await_previous_kernel();
  const int segment = blockIdx.x;
  const int col = blockIdx.y;
  const bool is_tail = segment == args.sums.rows;
  const int64_t end = is_tail ? args.rows.rows : args.offsets[segment + 1];
  for (int64_t row = args.offsets[segment] + threadIdx.x; row < end; row += kThreads) {
    *element<float>(args.rows, row, col) =
        is_tail ? 0 : weight_of(args, row) * *element<float>(args.sums, segment, col);
  }
}

// The tape is shared, since the driver would reserve a stack this large for every thread on the
// card.
__global__ void run_formula(const __grid_constant__ FormulaArgs args) {
  await_previous_kernel();
  __shared__ formula::Tape tape;
  const float loss = formula::run(args, blockIdx.x, tape);
  if (args.state && loss != 0) atomicAdd(args.loss_sum, loss);
}

dim3 grid_of(const SegmentSumArgs& args, int64_t blocks) {
  ST_ASSERT(args.rows.dtype == DType::F32 && args.sums.dtype == DType::F32);
  return {blocks_for(blocks, 1), blocks_for(args.sums.cols, 1)};
}

}  // namespace

void segment_sum(Stream stream, const SegmentSumArgs& args) {
  launch(stream, sum_segments, {grid_of(args, args.sums.rows), kThreads}, args);
}

void segment_sum_backward(Stream stream, const SegmentSumArgs& args) {
  launch(stream, spread_segments, {grid_of(args, args.sums.rows + 1), kThreads}, args);
}

void evaluate_formula(Stream stream, const FormulaArgs& args) {
  launch(stream, run_formula, {blocks_for(args.examples(), 1), 1}, args);
}

}  // namespace shardtune::cuda
