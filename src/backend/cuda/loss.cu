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

__device__ void report(const LossArgs& args, int64_t row, float loss, int prediction) {
  if (args.row_losses) args.row_losses[row] = loss;
  if (args.predictions) args.predictions[row] = prediction;
  if (args.loss_sum && loss != 0) atomicAdd(args.loss_sum, loss * args.row_factor(row));
}

template <typename T, bool kDescribes>
__global__ __launch_bounds__(kMostThreads) void cross_entropy(LossArgs args) {
  await_previous_kernel();
  const int64_t row = blockIdx.x;
  const int classes = static_cast<int>(args.logits.cols);
  const int label = args.labels[row];
  T* logits = element<T>(args.logits, row);
  const float sharpness = 1 / args.temperature;
  // Capping a logit and then dividing it is the same as dividing both it and the cap.
  const float cap = args.soft_cap * sharpness;
  const float inverse_cap = cap > 0 ? 1 / cap : 0;
  const auto capped = [&](float x) {
    return cap - __fdividef(2 * cap, __expf(2 * inverse_cap * x) + 1);
  };
  float labelled_logit = label == kNoLabel ? 0 : static_cast<float>(logits[label]) * sharpness;
  if (cap > 0) labelled_logit = capped(labelled_logit);
  const auto load = [&](int col) {
    Floats8 x = load8(logits + col);
#pragma unroll
    for (int i = 0; i < kVector; ++i) x.at[i] *= sharpness;
    if (cap > 0) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) x.at[i] = capped(x.at[i]);
    }
#pragma unroll
    for (int i = 0; i < kVector; ++i) x.at[i] = col + i < classes ? x.at[i] : -INFINITY;
    return x;
  };

  float most = -3e38F;
  int best = 0;
  float sum = 0;
  float moment = 0;  // the sum of x * exp(x - most)
  float total = 0;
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
    if constexpr (kDescribes) {
      moment *= __expf(before - most);
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const float logit = col + i < classes ? x.at[i] : 0;
        moment += logit * __expf(x.at[i] - most);
        total += logit;
      }
    }
  }
  const float row_most = reduce_row(most, Max{});
  const float row_sum = reduce_row(sum * __expf(most - row_most));
  if (kDescribes || args.predictions) best = reduce_row(most == row_most ? best : INT_MAX, Least{});
  if constexpr (kDescribes) {
    moment = reduce_row(moment * __expf(most - row_most));
    total = reduce_row(total);
    if (threadIdx.x == 0) {
      const bool counts = label != kNoLabel;
      float* details = args.details + row * kRowDetails;
      details[kCounted] = counts ? 1 : 0;
      details[kCorrect] = best == label ? 1 : 0;
      details[kEntropy] = counts ? row_most - moment / row_sum + logf(row_sum) : 0;
      details[kMeanLogit] = counts ? total / static_cast<float>(classes) : 0;
    }
  }
  if (threadIdx.x == 0) {
    report(args, row, label == kNoLabel ? 0 : row_most - labelled_logit + logf(row_sum),
           row_sum > 0 ? best : kNoPrediction);
  }
  if (!args.differentiates) return;

  __syncthreads();  // Every thread has read the labelled logit.
  const float factor = args.gradient_factor(row);
  const float share = factor / row_sum;
#pragma unroll 2
  for (int col = threadIdx.x * kVector; col < classes; col += blockDim.x * kVector) {
    Floats8 x = load(col);
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      // The padding's minus infinity must not reach the slope.
      const float tanh = fmaxf(x.at[i], -cap) * inverse_cap;
      x.at[i] = (__expf(x.at[i] - row_most) * share - (col + i == label ? factor : 0)) *
                (1 - tanh * tanh);
    }
    store8(logits + col, label == kNoLabel ? Floats8{} : x);
  }
}

template <typename T>
__global__ void loss_of_one_logit(LossArgs args) {
  await_previous_kernel();
  const int64_t row = thread_index();
  if (row >= args.logits.rows) return;
  T* value = element<T>(args.logits, row);
  const bool squared = args.kind == LossKind::SquaredError;
  float error = 0;
  float slope = 0;
  if (args.labels[row] != kNoLabel) {
    error = static_cast<float>(*value) - (squared ? args.targets[row] : 0);
    slope = squared ? 2 * error : 1;
  }
  report(args, row, squared ? error * error : error, 0);
  if (args.differentiates) store8(value, {slope * args.gradient_factor(row)});
}

// A warp takes a row.
__global__ void loss_of_each_class(LossArgs args) {
  await_previous_kernel();
  const int64_t row = blockIdx.x;
  const int64_t classes = args.logits.cols;
  const float share = 1 / static_cast<float>(classes);
  const bool counts = args.labels[row] != kNoLabel;
  float sum = 0;
  for (int64_t col = threadIdx.x; col < round_up(classes, kVector); col += kWarp) {
    LossAndSlope term;
    if (counts && col < classes)
      term = binary_loss(load_at(args.logits, row, col), args.targets[row * classes + col]);
    sum += term.loss;
    if (args.differentiates)
      store_at(args.logits, row, col, term.slope * share * args.gradient_factor(row));
  }
  sum = reduce_lanes(sum);
  if (threadIdx.x == 0) report(args, row, sum * share, 0);
}

}  // namespace

void loss(Stream stream, const LossArgs& args) {
  const Matrix& logits = args.logits;
  ST_ASSERT(starts_on_vectors(logits));
  if (args.kind == LossKind::Binary)
    return launch(stream, loss_of_each_class, {blocks_for(logits.rows, 1), kWarp}, args);
  with_type(logits.dtype, [&]<typename T>(T) {
    if (args.kind != LossKind::CrossEntropy)
      return launch(stream, loss_of_one_logit<T>, {blocks_for(logits.rows, kThreads), kThreads},
                    args);
    const auto threads = static_cast<unsigned>(
        std::min<int64_t>(kMostThreads, round_up(ceil_div(logits.cols, 8 * kVector), kWarp)));
    launch(stream, args.details ? cross_entropy<T, true> : cross_entropy<T, false>,
           {blocks_for(logits.rows, 1), threads}, args);
  });
}

}  // namespace shardtune::cuda
