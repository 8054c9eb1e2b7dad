// Plain and gated activations. Each direction is a Source of thin_product.cuh that yields the
// activation's output, so one definition serves alone and fused with the next linear's LoRA.

#include "backend/cuda/activation.cuh"
#include "backend/cuda/plain_thin_product.cuh"
#include "backend/cuda/thin_product.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 128;

// Inputs: x, the multiplier.
struct Forward {
  static constexpr int kWarps = 8;
  static constexpr int kStages = 2;
  static constexpr bool kComputes = true;
  Matrix inputs[2];
  Activation kind;
  Matrix out;

  template <typename T>
  __device__ Packed8<T> compute(const Packed8<T> (&loaded)[2], int64_t row, int col,
                                bool is_inside) const {
    Floats8 value;
    Floats8 unused;
    evaluate8(kind, unpack8(loaded[0]), value, unused);
    if (inputs[1].data) value = value * unpack8(loaded[1]);
    const Packed8<T> result = pack8<T>(value);
    if (is_inside) store_packed(element<T>(out, row, col), result);
    return result;
  }
};

// Inputs: x, the multiplier, d_out.
struct Backward {
  static constexpr int kWarps = 4;
  static constexpr int kStages = 2;
  static constexpr bool kComputes = true;
  Matrix inputs[3];
  Activation kind;
  Matrix dx;
  Matrix d_multiplier;

  template <typename T>
  __device__ Packed8<T> compute(const Packed8<T> (&loaded)[3], int64_t row, int col,
                                bool is_inside) const {
    Floats8 value;
    Floats8 slope;
    evaluate8(kind, unpack8(loaded[0]), value, slope);
    const Floats8 d_out = unpack8(loaded[2]);
    if (inputs[1].data) {
      const Floats8 multiplier = unpack8(loaded[1]);
      if (is_inside) store8(element<T>(d_multiplier, row, col), d_out * value);
      slope = slope * multiplier;
      value = value * multiplier;
    }
    if (is_inside) store8(element<T>(dx, row, col), d_out * slope);
    return pack8<T>(value);
  }
};

// The output alone, an element at a time, for the plain kernels.
struct Recomputed {
  Activation kind;
  Matrix x;
  Matrix multiplier;

  __device__ float at(int64_t row, int col) const {
    Floats8 value;
    Floats8 unused;
    evaluate8(kind, {load_at(x, row, col)}, value, unused);
    return value.at[0] * (multiplier.data ? load_at(multiplier, row, col) : 1);
  }
};

template <typename T, typename Source>
__global__ void run_alone(const __grid_constant__ Source source) {
  await_previous_kernel();
  const auto across = static_cast<unsigned>(ceil_div(source.inputs[0].cols, kThreads * kVector));
  const int64_t row = blockIdx.x / across;
  const int col = (blockIdx.x % across * kThreads + threadIdx.x) * kVector;
  if (col >= source.inputs[0].cols) return;
  constexpr int kInputs = sizeof(source.inputs) / sizeof(Matrix);
  Packed8<T> loaded[kInputs];
#pragma unroll
  for (int i = 0; i < kInputs; ++i) {
    if (source.inputs[i].data) loaded[i] = load_packed(element<T>(source.inputs[i], row, col));
  }
  source.compute(loaded, row, col, true);
}

template <typename Source>
void launch_alone(Stream stream, const Source& source) {
  const Matrix& x = source.inputs[0];
  const Grid grid{blocks_for(x.rows, 1) * blocks_for(x.cols, kThreads * kVector), kThreads};
  with_type(x.dtype, [&]<typename T>(T) { launch(stream, run_alone<T, Source>, grid, source); });
}

// A fused pass writes as it goes, so it can serve only one tile of ranks.
bool can_fuse(const Matrix& x, const LinearPart* next) {
  return next != nullptr && x.dtype != DType::F32 &&
         thin_width(next->adapter.lora_rank) == kThinMultiple;
}

}  // namespace

void activation(Stream stream, const ActivationArgs& args) {
  ST_ASSERT(is_whole_vectors(args.x) && is_whole_vectors(args.multiplier) &&
            is_whole_vectors(args.out));
  const Forward source{{args.x, args.multiplier}, args.kind, args.out};
  if (can_fuse(args.x, args.next)) {
    return with_half_type(args.x.dtype, [&]<typename T>(T) {
      run_thin_pass<T, 1, true, false>(stream, tiles_of_a({args.next, 1}), source, {}, args.thin);
    });
  }
  launch_alone(stream, source);
  if (args.next != nullptr) lora_down(stream, args.out, {args.next, 1}, args.thin);
}

void activation_backward(Stream stream, const ActivationBackwardArgs& args) {
  ST_ASSERT(is_whole_vectors(args.x) && is_whole_vectors(args.multiplier) &&
            is_whole_vectors(args.dx));
  const Backward source{
      {args.x, args.multiplier, args.d_out}, args.kind, args.dx, args.d_multiplier};
  if (can_fuse(args.x, args.next)) {
    return with_half_type(args.x.dtype, [&]<typename T>(T) {
      run_thin_pass<T, 1, false, true>(stream, tiles_of_a({args.next, 1}), source, args.d_thin, {});
    });
  }
  // Before dx, which may overwrite x.
  if (args.next != nullptr) {
    run_plain_thin_pass(stream, tiles_of_a({args.next, 1}),
                        Recomputed{args.kind, args.x, args.multiplier}, args.d_thin, {});
  }
  launch_alone(stream, source);
}

}  // namespace shardtune::cuda
