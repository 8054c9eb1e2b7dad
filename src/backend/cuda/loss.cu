// Losses. A block takes a row of logits: one pass finds the softmax's terms and the largest logit,
// and in training a second, which the L2 cache serves, writes the gradient in their place.

#include <algorithm>
#include <climits>

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kThreads = 256;

struct Least {
  __device__ int operator()(int a, int b) const { return min(a, b); }
};

__device__ float gradient_factor(const LossArgs& args) {
  return args.state->loss_scale * args.state->inverse_label_count;
}

__device__ void report(const LossArgs& args, int64_t row, float loss, int prediction) {
  if (args.row_losses) args.row_losses[row] = loss;
  if (args.predictions) args.predictions[row] = prediction;
  if (args.loss_sum && loss != 0) atomicAdd(args.loss_sum, loss);
}

template <typename T>
__global__ __launch_bounds__(kMostThreads) void cross_entropy(LossArgs args) {
  await_previous_kernel();
  const int64_t row = blockIdx.x;
  const int classes = static_cast<int>(args.logits.cols);
  const int label = args.labels[row];
  T* logits = element<T>(args.logits, row);
  const float labelled_logit = label == kNoLabel ? 0 : static_cast<float>(logits[label]);
  const auto load = [&](int col) {
    Floats8 x = load8(logits + col);
#pragma unroll
    for (int i = 0; i < kVector; ++i) x.at[i] = col + i < classes ? x.at[i] : -INFINITY;
    return x;
  };

  float most = -3e38F;
  int best = 0;
  float sum = 0;
#pragma unroll 2
  for (int col = threadIdx.x * kVector; col < classes; col += blockDim.x * kVector) {
    const Floats8 x = load(col);
    const float before = most;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      best = x.at[i] > most ? col + i : best;
      most = fmaxf(most, x.at[i]);
    }
    sum *= __expf(before - most);
#pragma unroll
    for (int i = 0; i < kVector; ++i) sum += __expf(x.at[i] - most);
  }
  const float row_most = reduce_row(most, Max{});
  const float row_sum = reduce_row(sum * __expf(most - row_most));
  if (args.predictions) best = reduce_row(most == row_most ? best : INT_MAX, Least{});
  if (threadIdx.x == 0)
    report(args, row, label == kNoLabel ? 0 : row_most - labelled_logit + logf(row_sum), best);
  if (!args.state) return;

  __syncthreads();  // Every thread has read the labelled logit.
  const float factor = gradient_factor(args);
  const float share = factor / row_sum;
#pragma unroll 2
  for (int col = threadIdx.x * kVector; col < classes; col += blockDim.x * kVector) {
    Floats8 x = load(col);
#pragma unroll
    for (int i = 0; i < kVector; ++i)
      x.at[i] = __expf(x.at[i] - row_most) * share - (col + i == label ? factor : 0);
    store8(logits + col, label == kNoLabel ? Floats8{} : x);
  }
}

template <typename T>
__global__ void squared_error(LossArgs args) {
  await_previous_kernel();
  const int64_t row = thread_index();
  if (row >= args.logits.rows) return;
  T* value = element<T>(args.logits, row);
  const float error =
      args.labels[row] == kNoLabel ? 0 : static_cast<float>(*value) - args.targets[row];
  report(args, row, error * error, 0);
  if (args.state) store8(value, {2 * error * gradient_factor(args)});
}

}  // namespace

void loss(Stream stream, const LossArgs& args) {
  const Matrix& logits = args.logits;
  ST_ASSERT(starts_on_vectors(logits));
  with_type(logits.dtype, [&]<typename T>(T) {
    if (args.kind == LossKind::SquaredError)
      return launch(stream, squared_error<T>, {blocks_for(logits.rows, kThreads), kThreads}, args);
    const auto threads = static_cast<unsigned>(
        std::min<int64_t>(kMostThreads, round_up(ceil_div(logits.cols, 8 * kVector), kWarp)));
    launch(stream, cross_entropy<T>, {blocks_for(logits.rows, 1), threads}, args);
  });
}

}  // namespace shardtune::cuda
