// The gated delta rule: in chunks on tensor cores, or in f32 a token at a time.

#include "backend/cuda/delta/chunk.cuh"
#include "backend/delta_recurrence.h"

namespace shardtune::cuda {
namespace {

// A lane always has the same elements of a vector, so it reads only what it wrote itself.
struct WarpVectors {
  __device__ static float dot(const float* x, const float* y, int64_t count) {
    float sum = 0;
    for (int i = lane_index(); i < count; i += kWarp) sum += x[i] * y[i];
    __syncwarp();
    return reduce_lanes(sum);
  }
  __device__ static void blend(float a, const float* x, float b, float* y, int64_t count) {
    for (int i = lane_index(); i < count; i += kWarp) y[i] = a * x[i] + b * y[i];
  }
  __device__ static void clear(float* x, int64_t count) {
    for (int i = lane_index(); i < count; i += kWarp) x[i] = 0;
    __syncwarp();
  }
};

__global__ void recur(const __grid_constant__ DeltaArgs args,
                      const __grid_constant__ DeltaGrads grads) {
  await_previous_kernel();
  DeltaRecurrence<WarpVectors> head(args, blockIdx.x, blockIdx.y);
  grads.dq.data ? head.backward(grads) : head.forward();
}

__global__ void clear_rows_from(const int32_t* first_row, Matrix matrix) {
  await_previous_kernel();
  for (int64_t row = *first_row + blockIdx.x; row < matrix.rows; row += gridDim.x) {
    for (int64_t col = threadIdx.x; col < matrix.cols; col += blockDim.x)
      store_at(matrix, row, col, 0);
  }
}

void run_in_chunks(Stream stream, const DeltaArgs& args, const DeltaGrads& grads) {
  const bool backward = static_cast<bool>(grads.dq);
  Carver carver(args.workspace);
  const delta::Problem problem{
      args, grads,
      carve_delta(carver, args.q.dtype, args.shape, args.q.rows, args.segments, backward)};
  delta::prepare_chunks(stream, problem);
  delta::carry_states(stream, problem);
  if (!backward) return;
  delta::carry_state_gradients(stream, problem);
  delta::find_gradients(stream, problem);
  sum_heads(stream, {problem.scratch.dq, problem.scratch.dk}, args.shape.key_dim,
            {grads.dq, grads.dk});
}

}  // namespace

void delta_rule(Stream stream, const DeltaArgs& args, const DeltaGrads& grads) {
  if (args.q.dtype == DType::F32) {
    launch(stream, recur,
           {{blocks_for(args.segments, 1), blocks_for(args.shape.key_heads, 1)}, kWarp}, args,
           grads);
  } else {
    run_in_chunks(stream, args, grads);
  }
  const auto clear_tail = [&](const Matrix& matrix) {
    launch(stream, clear_rows_from, {256, 256}, args.offsets + args.segments, matrix);
  };
  if (!grads.dq) return clear_tail(args.out);
  for (const Matrix& gradient : {grads.dq, grads.dk, grads.dv, grads.da, grads.db})
    clear_tail(gradient);
}

}  // namespace shardtune::cuda
