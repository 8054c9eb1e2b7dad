// Plain and gated activations. Each direction is a Source of thin_product.cuh that yields the
// activation's output, so one definition serves alone and fused with the next linear's LoRA.

#include "backend/cuda/activation.cuh"
#include "backend/cuda/plain_thin_product.cuh"
#include "backend/cuda/thin_product.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 128;

// Applies a source's rule to each vector. The kind is chosen outside, so that its code is one run.
template <typename Source, typename T, int kInputs>
__device__ void compute_each(const Source& source, thin::Piece<T> (&pieces)[kInputs],
                             const thin::Place& place) {
  with_activation(source.kind, [&]<Activation kKind>() {
#pragma unroll
    for (int v = 0; v < thin::kLaneVectors; ++v) {
      Packed8<T> vectors[kInputs];
#pragma unroll
      for (int i = 0; i < kInputs; ++i) vectors[i] = pieces[i][v];
      source.template apply<kKind>(vectors);
#pragma unroll
      for (int i = 0; i < kInputs; ++i) pieces[i][v] = vectors[i];
    }
  });
#pragma unroll
  for (int v = 0; v < thin::kLaneVectors; ++v) {
#pragma unroll
    for (int i = 0; i < Source::kOutputs; ++i) {
      const Matrix& output = source.outputs[i];
      if (output.data && place.has(v)) store_packed(place.in<T>(output, v), pieces[i][v]);
    }
  }
}

// The multiplier, or ones if there is none.
template <typename T>
__device__ Floats8 or_ones(const Matrix& matrix, Packed8<T> loaded) {
  const Packed8<T> ones = pack8<T>({1, 1, 1, 1, 1, 1, 1, 1});
#pragma unroll
  for (int w = 0; w < 2 * static_cast<int>(sizeof(T)); ++w)
    loaded.words[w] = matrix.data ? loaded.words[w] : ones.words[w];
  return unpack8(loaded);
}

// From x and the multiplier to the output.
struct Forward {
  static constexpr int kWarps = 4;
  static constexpr int kStages = 3;
  static constexpr int kOutputs = 1;
  Activation kind;
  Matrix inputs[2];
  Matrix outputs[kOutputs];

  template <Activation kKind, typename T>
  __device__ void apply(Packed8<T> (&x)[2]) const {
    Floats8 value;
    Floats8 unused;
    evaluate_each<kKind>(unpack8(x[0]), value, unused);
    x[0] = pack8<T>(value * or_ones(inputs[1], x[1]));
  }
  template <typename T>
  __device__ void compute(thin::Piece<T> (&x)[2], const thin::Place& place) const {
    compute_each(*this, x, place);
  }
};

// From x, the multiplier and d_out to dx, d_multiplier and the forward pass's output.
struct Backward {
  static constexpr int kWarps = 4;
  static constexpr int kStages = 3;
  static constexpr int kOutputs = 2;
  Activation kind;
  Matrix inputs[3];
  Matrix outputs[kOutputs];

  template <Activation kKind, typename T>
  __device__ void apply(Packed8<T> (&x)[3]) const {
    Floats8 value;
    Floats8 slope;
    evaluate_each<kKind>(unpack8(x[0]), value, slope);
    const Floats8 multiplier = or_ones(inputs[1], x[1]);
    const Floats8 d_out = unpack8(x[2]);
    x[0] = pack8<T>(d_out * (slope * multiplier));
    x[1] = pack8<T>(d_out * value);
    x[2] = pack8<T>(value * multiplier);
  }
  template <typename T>
  __device__ void compute(thin::Piece<T> (&x)[3], const thin::Place& place) const {
    compute_each(*this, x, place);
  }
};

constexpr thin::Role kOfNext{.accumulates = true, .operand = 2};
constexpr thin::Role kOfX{.projects = true, .accumulates = true, .operand = 0};
constexpr thin::Role kOfMultiplier{.projects = true, .accumulates = true, .operand = 1};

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
  Packed8<T> loaded[kInputs] = {};
#pragma unroll
  for (int i = 0; i < kInputs; ++i) {
    if (source.inputs[i].data) loaded[i] = load_packed(element<T>(source.inputs[i], row, col));
  }
  with_activation(source.kind, [&]<Activation kKind>() { source.template apply<kKind>(loaded); });
#pragma unroll
  for (int i = 0; i < Source::kOutputs; ++i) {
    if (source.outputs[i].data) store_packed(element<T>(source.outputs[i], row, col), loaded[i]);
  }
}

template <typename Source>
void launch_alone(Stream stream, const Source& source) {
  const Matrix& x = source.inputs[0];
  const Grid grid{blocks_for(x.rows, 1) * blocks_for(x.cols, kThreads * kVector), kThreads};
  with_type(x.dtype, [&]<typename T>(T) { launch(stream, run_alone<T, Source>, grid, source); });
}

// A fused pass writes as it goes, so it can serve only one job.
bool can_fuse(const Matrix& x, const LinearPart* next) {
  static_assert(kMostFusedRank == thin::Four<thin::kProject>::kCount * kThinMultiple);
  return next != nullptr && x.dtype != DType::F32 && next->adapter.lora_rank > 0 &&
         next->adapter.lora_rank <= kMostFusedRank;
}

template <thin::Role kRole, typename Source>
void launch_fused(Stream stream, const std::vector<ThinTile>& tiles, const Source& source,
                  Matrix thin_out) {
  if (tiles.size() == 1)
    return run_thin_pass<thin::Roles<kRole>>(stream, in_jobs_of(1, tiles), source, thin_out);
  run_thin_pass<thin::Four<kRole>>(stream, in_jobs_of(4, tiles), source, thin_out);
}

}  // namespace

void activation(Stream stream, const ActivationArgs& args) {
  ST_ASSERT(is_whole_vectors(args.x) && is_whole_vectors(args.multiplier) &&
            is_whole_vectors(args.out));
  const Forward source{args.kind, {args.x, args.multiplier}, {args.out}};
  if (can_fuse(args.x, args.next)) {
    return launch_fused<thin::kProject>(stream, tiles_of_a({args.next, 1}, {}, args.thin), source,
                                        args.thin);
  }
  launch_alone(stream, source);
  if (args.next != nullptr) lora_down(stream, args.out, {args.next, 1}, args.thin);
}

void activation_backward(Stream stream, const ActivationBackwardArgs& args) {
  ST_ASSERT(is_whole_vectors(args.x) && is_whole_vectors(args.multiplier) &&
            is_whole_vectors(args.dx));
  const Backward source{
      args.kind, {args.x, args.multiplier, args.d_out}, {args.dx, args.d_multiplier}};
  std::vector<ThinTile> tiles =
      tiles_of_a({args.next, args.next != nullptr ? 1U : 0U}, args.d_thin, {});
  if (!can_fuse(args.x, args.next)) {
    // Before dx, which may overwrite x.
    run_plain_thin_pass(stream, tiles, Recomputed{args.kind, args.x, args.multiplier}, args.x.rows);
    launch_alone(stream, source);
    for (int64_t index = 0; index < std::ssize(args.previous); ++index) {
      lora_up_backward(stream, source.outputs[index], args.previous.subspan(index, 1),
                       args.previous_thin.column_range(index * kThinMultiple, kThinMultiple),
                       args.previous_d_thin.column_range(index * kThinMultiple, kThinMultiple));
    }
    return;
  }
  if (args.previous.empty()) return launch_fused<kOfNext>(stream, tiles, source, {});

  using Job = thin::Roles<kOfNext, kOfX, kOfMultiplier>;
  tiles = in_jobs_of(1, tiles);
  for (const ThinTile& tile : tiles_of_b(args.previous, args.previous_thin, args.previous_d_thin))
    tiles.push_back(tile);
  ST_ASSERT(tiles.size() == 1 + args.previous.size());
  tiles.resize(Job::kCount);
  run_thin_pass<Job>(stream, tiles, source, args.previous_d_thin);
}

}  // namespace shardtune::cuda
