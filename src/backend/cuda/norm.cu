// RMS and layer norms over runs of `width` columns. With c = x - mean(x), or x itself for RMS:
//   forward   y = n * gain + bias,  n = c * r,  r = rsqrt(mean(c^2) + eps)
//   backward  dx = r * (u - mean(u) - n * mean(u * n)),  u = dy * gain;  RMS has no mean(u)
// A row of threads holds a run in registers, so each element is read once. Bandwidth-bound.

#include <bit>

#include "backend/cuda/fp8.cuh"

namespace shardtune::cuda {
namespace {

// Vectors a thread. The backward pass holds three matrices, so fewer fit in its registers.
constexpr int kForwardItems = 4;
constexpr int kBackwardItems = 2;
constexpr int kThreads = 256;
constexpr int kMostThreads = 1024;
constexpr int kRunsPerWeightSum = 16;
// Room in a row's FP8 scale for the thin columns that the product appends.
constexpr float kFp8Headroom = 4;

// The part of one run that this thread holds. Threads past the last run hold nothing, but still
// take part in the block's barriers.
template <typename T, int kItems>
struct Run {
  int64_t row;
  int64_t first_col;
  int width;

  __device__ Run(const Norm& norm, const Matrix& x, int64_t index) {
    const auto per_row = static_cast<unsigned>(x.cols) / static_cast<unsigned>(norm.width);
    row = per_row == 1 ? index : static_cast<unsigned>(index) / per_row;
    first_col = (index - row * per_row) * norm.width;
    width = row < x.rows ? static_cast<int>(norm.width) : 0;
  }
  __device__ static int col(int item) { return (item * blockDim.x + threadIdx.x) * kVector; }
  __device__ bool has(int item) const { return col(item) < width; }
  __device__ T* in(const Matrix& matrix, int item) const {
    return element<T>(matrix, row, first_col + col(item));
  }

  __device__ void load(const Matrix& matrix, Floats8 (&x)[kItems]) const {
#pragma unroll
    for (int item = 0; item < kItems; ++item)
      x[item] = has(item) ? load8(in(matrix, item)) : Floats8{};
  }

  // Turns x into n, and returns r.
  __device__ float normalize(const Norm& norm, Floats8 (&x)[kItems]) const {
    const float share = 1.0F / static_cast<float>(norm.width);
    if (norm.kind == NormKind::Layer) {
      float sum = 0;
      for_each([&](int item, int i) { sum += x[item].at[i]; });
      const float mean = reduce_row(sum) * share;
      for_each([&](int item, int i) { x[item].at[i] -= has(item) ? mean : 0; });
    }
    float squares = 0;
    for_each([&](int item, int i) { squares += x[item].at[i] * x[item].at[i]; });
    const float r = rsqrtf(reduce_row(squares) * share + norm.epsilon);
    for_each([&](int item, int i) { x[item].at[i] *= r; });
    return r;
  }

  // For a run that is a whole row. What the thread does not hold is zero in `x`.
  __device__ void store_in_fp8(const Floats8 (&x)[kItems], const Fp8Rows& to) const {
    float most = 0;
    for_each([&](int item, int i) { most = fmaxf(most, fabsf(x[item].at[i])); });
    const float scale = fp8_scale(kFp8Headroom * reduce_row(most, Max{}));
    if (threadIdx.x == 0 && has(0)) to.scales[row] = scale;
    const float factor = __fdividef(1, scale);
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (has(item)) store_fp8(element<uint8_t>(to.values, row, col(item)), x[item], factor);
    }
  }

  template <typename Body>
  __device__ static void for_each(Body body) {
#pragma unroll
    for (int index = 0; index < kItems * kVector; ++index) body(index / kVector, index % kVector);
  }
};

__device__ int64_t run_index() { return int64_t{blockIdx.x} * blockDim.y + threadIdx.y; }

template <typename T, int kItems, bool kRounds>
__global__ __launch_bounds__(kMostThreads) void forward(Norm norm, Matrix x, Matrix out,
                                                        Fp8Rows rounded) {
  await_previous_kernel();
  const Run<T, kItems> run(norm, x, run_index());
  Floats8 n[kItems];
  run.load(x, n);
  run.normalize(norm, n);
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    if (!run.has(item)) continue;
    const Floats8 gain = load8(norm.gain + run.col(item));
    const Floats8 bias = norm.bias ? load8(norm.bias + run.col(item)) : Floats8{};
#pragma unroll
    for (int i = 0; i < kVector; ++i) n[item].at[i] = n[item].at[i] * gain.at[i] + bias.at[i];
    store8(run.in(out, item), n[item]);
  }
  if constexpr (kRounds) run.store_in_fp8(n, rounded);
}

template <typename T, bool kRounds>
__global__ __launch_bounds__(kMostThreads) void backward(Norm norm, Matrix x, Matrix dy,
                                                         Matrix addend, Matrix dx,
                                                         Fp8Rows rounded) {
  constexpr int kItems = kBackwardItems;
  await_previous_kernel();
  const Run<T, kItems> run(norm, x, run_index());
  Floats8 n[kItems];
  Floats8 u[kItems];
  Packed8<T> added[kItems] = {};
  run.load(x, n);
  run.load(dy, u);
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    if (!run.has(item)) continue;
    if (addend.data) added[item] = load_packed(run.in(addend, item));
    const Floats8 gain = load8(norm.gain + run.col(item));
#pragma unroll
    for (int i = 0; i < kVector; ++i) u[item].at[i] *= gain.at[i];
  }
  const float r = run.normalize(norm, n);

  float sum = 0;
  float dot = 0;
  run.for_each([&](int item, int i) {
    sum += u[item].at[i];
    dot += u[item].at[i] * n[item].at[i];
  });
  const float share = 1.0F / static_cast<float>(norm.width);
  const float mean_dot = reduce_row(dot) * share;
  const float mean = norm.kind == NormKind::Layer ? reduce_row(sum) * share : 0;
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    if (!run.has(item)) continue;
    const Floats8 base = unpack8(added[item]);
#pragma unroll
    for (int i = 0; i < kVector; ++i)
      u[item].at[i] = base.at[i] + r * (u[item].at[i] - mean - n[item].at[i] * mean_dot);
    store8(run.in(dx, item), u[item]);
  }
  if constexpr (kRounds) run.store_in_fp8(u, rounded);
}

template <typename T>
__global__ __launch_bounds__(kMostThreads) void weight_backward(Norm norm, Matrix x, Matrix dy,
                                                                float* gain_grad,
                                                                float* bias_grad) {
  constexpr int kItems = kBackwardItems;
  await_previous_kernel();
  Floats8 gain_sum[kItems] = {};
  Floats8 bias_sum[kItems] = {};
  for (int step = 0; step < kRunsPerWeightSum; ++step) {
    const Run<T, kItems> run(norm, x, run_index() * kRunsPerWeightSum + step);
    Floats8 n[kItems];
    Floats8 d[kItems];
    run.load(x, n);
    run.normalize(norm, n);
    run.load(dy, d);
    run.for_each([&](int item, int i) {
      gain_sum[item].at[i] += d[item].at[i] * n[item].at[i];
      bias_sum[item].at[i] += d[item].at[i];
    });
  }
  Run<T, kItems>::for_each([&](int item, int i) {
    const int col = Run<T, kItems>::col(item) + i;
    if (col >= norm.width) return;
    atomicAdd(gain_grad + col, gain_sum[item].at[i]);
    if (bias_grad) atomicAdd(bias_grad + col, bias_sum[item].at[i]);
  });
}

Grid grid_for(const Norm& norm, const Matrix& x, int items, int runs_per_row_of_threads = 1) {
  static_assert(kWidestGpuNorm == kMostThreads * kBackwardItems * kVector);
  ST_ASSERT(norm.width % kVector == 0 && norm.width <= kWidestGpuNorm && is_whole_vectors(x));
  unsigned across = blocks_for(norm.width, items * kVector);
  across = across < kWarp ? std::bit_ceil(across) : static_cast<unsigned>(round_up(across, kWarp));
  const unsigned down = std::max(1U, kThreads / across);
  return {blocks_for(x.rows * (x.cols / norm.width), down * runs_per_row_of_threads),
          {across, down}};
}

}  // namespace

void norm(Stream stream, const Norm& norm, Matrix x, Matrix out, Fp8Rows rounded) {
  ST_ASSERT(!rounded.values || norm.width == x.cols);
  // With a few rows, as in decoding, the time is that of one thread's loads.
  const bool is_few = x.rows * (x.cols / norm.width) <= current_card().multiprocessors &&
                      norm.width <= kMostThreads * kVector && !rounded.values;
  with_type(x.dtype, [&]<typename T>(T) {
    auto* kernel = is_few ? forward<T, 1, false> : forward<T, kForwardItems, false>;
    if (rounded.values) kernel = forward<T, kForwardItems, sizeof(T) == 2>;
    launch(stream, kernel, grid_for(norm, x, is_few ? 1 : kForwardItems), norm, x, out, rounded);
  });
}

void norm_backward(Stream stream, const Norm& norm, Matrix x, Matrix dy, Matrix addend, Matrix dx,
                   Fp8Rows rounded) {
  ST_ASSERT(!rounded.values || norm.width == x.cols);
  with_type(x.dtype, [&]<typename T>(T) {
    launch(stream, rounded.values ? backward<T, sizeof(T) == 2> : backward<T, false>,
           grid_for(norm, x, kBackwardItems), norm, x, dy, addend, dx, rounded);
  });
}

void norm_weight_backward(Stream stream, const Norm& norm, Matrix x, Matrix dy, float* gain_grad,
                          float* bias_grad) {
  with_type(x.dtype, [&]<typename T>(T) {
    launch(stream, weight_backward<T>, grid_for(norm, x, kBackwardItems, kRunsPerWeightSum), norm,
           x, dy, gain_grad, bias_grad);
  });
}

}  // namespace shardtune::cuda
