// Rotary positions. A block takes a token: it finds each angle's cosine and sine once, in f32,
// and turns all the heads of q and k with them.

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 128;

// kWidth is kVector, or 1 where half a head is no multiple of that.
template <typename T, int kWidth>
__global__ void rotate(RopeArgs args) {
  extern __shared__ float2 turns[];
  await_previous_kernel();
  const int64_t row = blockIdx.x;
  const int half = static_cast<int>(args.pairs());
  const int head_dim = static_cast<int>(args.head_dim);
  for (int i = threadIdx.x; i < half; i += kThreads) {
    float sine;
    float cosine;
    sincosf(static_cast<float>(args.positions[row]) * args.frequencies_of(row)[i], &sine, &cosine);
    turns[i] = {cosine * args.magnitude, sine * (args.inverse ? -args.magnitude : args.magnitude)};
  }
  __syncthreads();

  const int q_pairs = static_cast<int>(args.q.cols) / head_dim * half;
  const int pairs = q_pairs + static_cast<int>(args.k.cols) / head_dim * half;
  for (int pair = threadIdx.x * kWidth; pair < pairs; pair += kThreads * kWidth) {
    const bool in_q = pair < q_pairs;
    const int angle = pair % half;
    const int col = (in_q ? pair : pair - q_pairs) / half * head_dim + angle;
    const T* from = in_q ? element<T>(args.q, row, col) : element<T>(args.k, row, col);
    T* to = in_q ? element<T>(args.q_out, row, col) : element<T>(args.k_out, row, col);

    Floats8 low;
    Floats8 high;
    if constexpr (kWidth == kVector) {
      low = load8(from);
      high = load8(from + half);
    } else {
      low.at[0] = static_cast<float>(from[0]);
      high.at[0] = static_cast<float>(from[half]);
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const float2 turn = turns[angle + i];
      const float turned = low.at[i] * turn.x - high.at[i] * turn.y;
      high.at[i] = high.at[i] * turn.x + low.at[i] * turn.y;
      low.at[i] = turned;
    }
    if constexpr (kWidth == kVector) {
      store8(to, low);
      store8(to + half, high);
    } else {
      to[0] = static_cast<T>(low.at[0]);
      to[half] = static_cast<T>(high.at[0]);
    }
  }
}

}  // namespace

void rope(Stream stream, const RopeArgs& args) {
  if (args.unturned > 0) {
    if (args.q.data != args.q_out.data) add(stream, args.q, 1, {}, args.q_out);
    if (args.k.data != args.k_out.data) add(stream, args.k, 1, {}, args.k_out);
  }
  const int64_t half = args.pairs();
  const bool in_vectors = half % kVector == 0 && args.head_dim % kVector == 0;
  const Grid grid{blocks_for(args.q.rows, 1), kThreads, half * sizeof(float2)};
  with_type(args.q.dtype, [&]<typename T>(T) {
    launch(stream, in_vectors ? rotate<T, kVector> : rotate<T, 1>, grid, args);
  });
}

}  // namespace shardtune::cuda
