// Clipping and the optimizers. The norm is summed in a fixed order, so every rank gets the same
// bits from the same gradients and the replicas stay identical.

#include <algorithm>

#include "backend/cuda/device.cuh"
#include "backend/update_rules.h"
#include "quant/quantize.h"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = kMomentBlock;
constexpr int kNormBlocks = 1024;
constexpr int kUpdateBlocks = 2048;
static_assert(kNormBlocks * sizeof(double) <= kPrepareUpdateWorkspaceBytes);

__global__ void sum_squares(const float* x, int64_t count, double* sums) {
  await_previous_kernel();
  double sum = 0;
#pragma unroll 8
  for (int64_t i = thread_index(); i < count; i += thread_count()) sum += double{x[i]} * x[i];
  sum = reduce_row(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

__global__ void decide(PrepareUpdateArgs args, const double* sums) {
  await_previous_kernel();
  const double squares = reduce_row(sums[threadIdx.x]);
  if (threadIdx.x == 0) decide_update(args, sqrt(squares));
}

__global__ void sgd(UpdateArgs args) {
  await_previous_kernel();
  const StepState state = *args.state;
  for (int64_t i = thread_index(); i < args.count; i += thread_count()) {
    if (!state.skipped)
      args.params[i] -= state.learning_rate *
                        (args.grads[i] * state.grad_factor + args.weight_decay * args.params[i]);
    args.grads[i] = 0;
  }
}

// One thread works out the step's constants, which take two powers in f64.
__device__ AdamStep shared_step(const UpdateArgs& args) {
  __shared__ AdamStep step;
  if (threadIdx.x == 0) step = adam_step(args);
  __syncthreads();
  return step;
}

__global__ void adamw(UpdateArgs args) {
  await_previous_kernel();
  const AdamStep step = shared_step(args);
  const bool skipped = args.state->skipped;
  for (int64_t i = thread_index(); i < args.count / 4; i += thread_count()) {
    const auto at = [&](void* array) -> float4& { return static_cast<float4*>(array)[i]; };
    if (!skipped) {
      const float4 grad = at(args.grads);
      float4 first = at(args.first_moments);
      float4 second = at(args.second_moments);
      float4 param = at(args.params);
      step.apply(grad.x, first.x, second.x, param.x);
      step.apply(grad.y, first.y, second.y, param.y);
      step.apply(grad.z, first.z, second.z, param.z);
      step.apply(grad.w, first.w, second.w, param.w);
      at(args.first_moments) = first;
      at(args.second_moments) = second;
      at(args.params) = param;
    }
    at(args.grads) = {};
  }
}

struct MomentMaps {
  float first[kMomentBlock];
  float second[kMomentBlock];
};

// A block of threads takes a block of moments at a time.
__global__ void adamw_8bit(UpdateArgs args, const __grid_constant__ MomentMaps given) {
  __shared__ MomentMaps maps;
  maps.first[threadIdx.x] = given.first[threadIdx.x];
  maps.second[threadIdx.x] = given.second[threadIdx.x];
  await_previous_kernel();
  const AdamStep step = shared_step(args);
  const bool skipped = args.state->skipped;
  auto* first_codes = static_cast<uint8_t*>(args.first_moments);
  auto* second_codes = static_cast<uint8_t*>(args.second_moments);
  for (int64_t i = thread_index(); i < args.count; i += thread_count()) {
    const float grad = args.grads[i];
    args.grads[i] = 0;
    if (skipped) continue;
    const int64_t block = i / kMomentBlock;
    float first = maps.first[first_codes[i]] * args.first_scales[block];
    float second = maps.second[second_codes[i]] * args.second_scales[block];
    step.apply(grad, first, second, args.params[i]);

    // The barriers in these also come between every read of the old scales and their writing.
    const float first_scale = reduce_row(fabsf(first), Max{});
    const float second_scale = reduce_row(second, Max{});
    first_codes[i] = nearest_in_map(maps.first, first_scale > 0 ? first / first_scale : 0);
    second_codes[i] = nearest_in_map(maps.second, second_scale > 0 ? second / second_scale : 0);
    if (threadIdx.x == 0) {
      args.first_scales[block] = first_scale;
      args.second_scales[block] = second_scale;
    }
  }
}

}  // namespace

void prepare_update(Stream stream, const PrepareUpdateArgs& args) {
  auto* sums = Carver(args.workspace).take<double>(kNormBlocks);
  launch(stream, sum_squares, {kNormBlocks, kThreads}, args.grads, args.count, sums);
  launch(stream, decide, {1, kNormBlocks}, args, sums);
}

void update(Stream stream, const UpdateArgs& args) {
  ST_ASSERT(args.count % kMomentBlock == 0);
  const Grid grid{std::min<unsigned>(kUpdateBlocks, blocks_for(args.count, kThreads)), kThreads};
  if (args.rule == UpdateRule::Sgd) return launch(stream, sgd, grid, args);
  if (args.rule == UpdateRule::AdamW) return launch(stream, adamw, grid, args);
  MomentMaps maps;
  std::ranges::copy(signed_dynamic_map(), maps.first);
  std::ranges::copy(unsigned_dynamic_map(), maps.second);
  launch(stream, adamw_8bit, grid, args, maps);
}

}  // namespace shardtune::cuda
