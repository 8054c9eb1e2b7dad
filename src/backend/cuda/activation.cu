// Plain and gated activations. Each direction is a Source of thin_product.cuh that yields the
// activation's output, so one definition serves alone and fused with the next linear's LoRA.

#include "backend/cuda/plain_thin_product.cuh"
#include "backend/cuda/thin_product.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 128;

__device__ float sigmoid(float x) { return __fdividef(1.0F, 1.0F + __expf(fminf(-x, 80.0F))); }

// f(x) and f'(x).
template <Activation kKind>
__device__ float2 evaluate(float x) {
  if constexpr (kKind == Activation::Silu) {
    const float s = sigmoid(x);
    return {x * s, s + x * s * (1 - s)};
  } else if constexpr (kKind == Activation::Gelu) {
    // Abramowitz and Stegun's 7.1.26 is within 1.5e-7 of erf, and shares its exponential with the
    // derivative. With erff this kernel would be bound by arithmetic.
    const float bell = __expf(-0.5F * x * x);
    const float t = __fdividef(1.0F, 1.0F + 0.23164189F * fabsf(x));
    const float tail =
        bell * t *
        (0.127414796F +
         t * (-0.142248368F + t * (0.710706871F + t * (-0.726576014F + t * 0.530702715F))));
    const float below = x < 0 ? tail : 1 - tail;
    return {x * below, below + x * bell * 0.39894228F};
  } else if constexpr (kKind == Activation::GeluTanh) {
    constexpr float kLinear = 1.5957691F;  // 2 sqrt(2 / pi)
    constexpr float kCubic = kLinear * 0.044715F;
    const float s = sigmoid(x * (kLinear + kCubic * x * x));
    return {x * s, s + x * s * (1 - s) * (kLinear + 3 * kCubic * x * x)};
  } else if constexpr (kKind == Activation::Relu) {
    return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
  } else {
    const float y = tanhf(x);
    return {y, 1 - y * y};
  }
}

template <Activation kKind>
__device__ void evaluate_each(const Floats8& x, Floats8& value, Floats8& slope) {
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    const float2 both = evaluate<kKind>(x.at[i]);
    value.at[i] = both.x;
    slope.at[i] = both.y;
  }
}

__device__ __forceinline__ void evaluate8(Activation kind, const Floats8& x, Floats8& value,
                                          Floats8& slope) {
  switch (kind) {
    case Activation::Silu:
      return evaluate_each<Activation::Silu>(x, value, slope);
    case Activation::Gelu:
      return evaluate_each<Activation::Gelu>(x, value, slope);
    case Activation::GeluTanh:
      return evaluate_each<Activation::GeluTanh>(x, value, slope);
    case Activation::Relu:
      return evaluate_each<Activation::Relu>(x, value, slope);
    default:
      return evaluate_each<Activation::Tanh>(x, value, slope);
  }
}

__device__ Floats8 operator*(Floats8 a, const Floats8& b) {
#pragma unroll
  for (int i = 0; i < kVector; ++i) a.at[i] *= b.at[i];
  return a;
}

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
