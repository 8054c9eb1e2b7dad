// What happens to routed rows between their products. A warp takes a row, and memory bounds it.

#include "backend/cuda/activation.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarpCols = kWarp * kVector;

// Eight values of a gated activation, and their slopes.
struct Gated {
  Floats8 value, by_gate, by_multiplier;
};

template <typename T>
__device__ Gated gated(const GateArgs& args, int64_t row, int col) {
  Gated x;
  if (args.clamped.limit == 0) {
    const Floats8 multiplier = load8(element<T>(args.multiplier, row, col));
    evaluate8(args.kind, load8(element<T>(args.x, row, col)), x.by_multiplier, x.by_gate);
    return {x.by_multiplier * multiplier, x.by_gate * multiplier, x.by_multiplier};
  }
  const T* from = element<T>(args.x, row, 2 * col);
  const Floats8 pairs[2] = {load8(from), load8(from + kVector)};
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    const auto point = args.clamped.at(pairs[i / 4].at[i % 4 * 2], pairs[i / 4].at[i % 4 * 2 + 1]);
    x.value.at[i] = point.value;
    x.by_gate.at[i] = point.by_gate;
    x.by_multiplier.at[i] = point.by_multiplier;
  }
  return x;
}

template <typename T>
__device__ void store_gradients(const GateGrads& grads, int64_t row, int col, const Floats8& dx,
                                const Floats8& d_multiplier) {
  if (grads.d_multiplier.data) {
    store8(element<T>(grads.dx, row, col), dx);
    return store8(element<T>(grads.d_multiplier, row, col), d_multiplier);
  }
  Floats8 pairs[2];
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    pairs[i / 4].at[i % 4 * 2] = dx.at[i];
    pairs[i / 4].at[i % 4 * 2 + 1] = d_multiplier.at[i];
  }
  store8(element<T>(grads.dx, row, 2 * col), pairs[0]);
  store8(element<T>(grads.dx, row, 2 * col + kVector), pairs[1]);
}

template <typename T>
__global__ void gate(const __grid_constant__ GateArgs args,
                     const __grid_constant__ GateGrads grads) {
  await_previous_kernel();
  const int64_t choice = thread_index() / kWarp;
  if (choice >= args.out.rows) return;
  const GateArgs::Place place = args.place_of(choice);
  const GateArgs::Weight weight = args.weight(load_at(args.weights, place.token, place.expert));
  Floats8 weights;
#pragma unroll
  for (int i = 0; i < kVector; ++i) weights.at[i] = weight.value;

  float d_weight = 0;
  for (int col = lane_index() * kVector; col < args.out.cols; col += kWarpCols) {
    T* out = element<T>(args.out, place.row, col);
    if (!grads.dx.data) {
      store8(out, gated<T>(args, place.row, col).value * weights);
      continue;
    }
    const Floats8 d_out = load8(out);
    const Gated x = gated<T>(args, place.row, col);
#pragma unroll
    for (int i = 0; i < kVector; ++i) d_weight += d_out.at[i] * x.value.at[i];
    store_gradients<T>(grads, place.row, col, d_out * weights * x.by_gate,
                       d_out * weights * x.by_multiplier);
  }
  if (!grads.dx.data) return;
  d_weight = reduce_lanes(d_weight) * weight.slope;
  const int lane = lane_index();
  if (lane < (args.routes.data ? 1 : kVector))
    store_at(grads.d_weights, place.token, place.expert + lane, lane == 0 ? d_weight : 0);
}

template <typename T>
__global__ void mask(Matrix x, Dropout dropout, const int32_t* key_rows, Matrix out) {
  await_previous_kernel();
  const int64_t row = thread_index() / kWarp;
  if (row >= x.rows) return;
  const uint32_t key = dropout.key_of_row(key_rows ? key_rows[row] : row);
  for (int col = lane_index() * kVector; col < x.cols; col += kWarpCols) {
    Floats8 values = load8(element<T>(x, row, col));
#pragma unroll
    for (int i = 0; i < kVector; ++i)
      values.at[i] *= dropout.keeps(key, col + i) ? dropout.gain() : 0;
    store8(element<T>(out, row, col), values);
  }
}

template <typename T>
__global__ void sum_rows(Routes routes, Matrix rows, Matrix addend, Matrix out) {
  await_previous_kernel();
  const int64_t token = blockIdx.x;
  const int col = (blockIdx.y * kThreads + threadIdx.x) * kVector;
  if (col >= out.cols) return;
  Floats8 sum = addend.data ? load8(element<T>(addend, token, col)) : Floats8{};
#pragma unroll 4
  for (int j = 0; j < routes.choices; ++j) {
    const Floats8 x =
        load8(element<T>(rows, routes.row_of_choice()[token * routes.choices + j], col));
#pragma unroll
    for (int i = 0; i < kVector; ++i) sum.at[i] += x.at[i];
  }
  store8(element<T>(out, token, col), sum);
}

Grid warp_for_each_row(const Matrix& matrix) {
  ST_ASSERT(is_whole_vectors(matrix));
  return {blocks_for(matrix.rows * kWarp, kThreads), kThreads};
}

}  // namespace

void gate_experts(Stream stream, const GateArgs& args, const GateGrads& grads) {
  if (grads.dx && args.routes.data != nullptr) clear(stream, grads.d_weights);
  with_type(args.x.dtype, [&]<typename T>(T) {
    launch(stream, gate<T>, warp_for_each_row(args.out), args, grads);
  });
}

void drop(Stream stream, Matrix x, const Dropout& dropout, const int32_t* key_rows, Matrix out) {
  with_type(x.dtype, [&]<typename T>(T) {
    launch(stream, mask<T>, warp_for_each_row(x), x, dropout, key_rows, out);
  });
}

void sum_routed_rows(Stream stream, const Routes& routes, Matrix rows, Matrix addend, Matrix out) {
  const Grid grid{{blocks_for(out.rows, 1), blocks_for(out.cols, kThreads * kVector)}, kThreads};
  with_type(out.dtype,
            [&]<typename T>(T) { launch(stream, sum_rows<T>, grid, routes, rows, addend, out); });
}

}  // namespace shardtune::cuda
