// Plain and gated activations, alone and fused with LoRA's thin products.

#include "backend/cuda/activation_sources.cuh"
#include "backend/cuda/plain_thin_product.cuh"

namespace shardtune::cuda {
namespace {

using namespace activations;

constexpr int kThreads = 128;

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
  Packed8<T> results[Source::kInputs];
  apply_at(source, row, col, results);
#pragma unroll
  for (int i = 0; i < Source::kOutputs; ++i) {
    if (source.outputs[i].data) store_packed(element<T>(source.outputs[i], row, col), results[i]);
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
  if (args.rounded.values) return activation_in_fp8(stream, args);
  const Forward<2> source{args.kind, {args.x, args.multiplier}, {args.out}};
  if (can_fuse(args.x, args.next)) {
    const std::vector<ThinTile> tiles = tiles_of_a({args.next, 1}, {}, args.thin);
    if (args.multiplier || tiles.size() > 1)
      return launch_fused<thin::kProject>(stream, tiles, source, args.thin);
    return run_thin_pass<thin::Roles<thin::kProject>>(
        stream, in_jobs_of(1, tiles), Forward<1>{args.kind, {args.x}, {args.out}}, args.thin);
  }
  launch_alone(stream, source);
  if (args.next != nullptr) lora_down(stream, args.out, {args.next, 1}, args.thin);
}

void activation_backward(Stream stream, const ActivationBackwardArgs& args) {
  ST_ASSERT(is_whole_vectors(args.x) && is_whole_vectors(args.multiplier) &&
            is_whole_vectors(args.dx));
  if (args.rounded.values) return activation_backward_in_fp8(stream, args);
  const Backward<2> source{
      args.kind, {args.x, args.multiplier, args.d_out}, {args.dx, args.d_multiplier}};
  const std::vector<ThinTile> tiles =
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
  if (args.previous.empty()) return launch_fused<kOfNext<2>>(stream, tiles, source, {});
  if (args.multiplier) {
    return run_thin_pass<BothSides>(stream, tiles_on_both_sides(args, BothSides::kCount), source,
                                    args.previous_d_thin);
  }
  run_thin_pass<BothSidesOfX>(stream, tiles_on_both_sides(args, BothSidesOfX::kCount),
                              Backward<1>{args.kind, {args.x, args.d_out}, {args.dx}},
                              args.previous_d_thin);
}

}  // namespace shardtune::cuda
