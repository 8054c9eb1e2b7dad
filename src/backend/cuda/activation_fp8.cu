// Activations that write FP8 and nothing else, fused with LoRA's thin products.
//
// A row needs its scale before its first value is written, but many blocks share a row. So the
// scale is guessed from the row's first columns, with room to spare. A block that meets a value
// too large for it marks the row by negating the scale, and such rows are done again, exactly.
// Room costs little: e4m3 is as precise for a value 28,000 times smaller than its largest. A scale
// depends on its own row alone, and so not on how a step is cut.

#include "backend/cuda/activation_sources.cuh"
#include "backend/cuda/fp8.cuh"

namespace shardtune::cuda {
namespace {

using namespace activations;

constexpr float kHeadroom = 64;
constexpr int kThreads = 256;
constexpr int kRowsPerRedo = 8;

// The outputs of `Plain` lie side by side in `rounded`: as many as that is wide enough for.
template <typename Plain>
struct InFp8 : Plain {
  Fp8Rows rounded;

  __device__ int width() const { return static_cast<int>(this->inputs[0].cols); }
  __device__ bool has_output(int i) const { return i == 0 || width() < rounded.values.cols; }

  template <typename T>
  __device__ void compute(thin::Piece<T> (&x)[Plain::kInputs], const thin::Place& place) const {
    if constexpr (!kMayRunFp8) {
      __trap();
    } else {
      float* scales = rounded.scales + place.first_row;
      float guesses[2];
#pragma unroll
      for (int half = 0; half < 2; ++half)
        guesses[half] = fabsf(scales[min(thin::row_of(half), place.rows_left - 1)]);
      apply_to_pieces<Plain>(*this, x);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float factor = reciprocal(guesses[half]);
        Largest<T> largest;
#pragma unroll
        for (int i = 0; i < 2 * Plain::kOutputs; ++i) {
          const int v = i % 2 * 2 + half;
          const uint2 packed = pack8_fp8(unpack8(x[i / 2][v]), factor);
          if (has_output(i / 2)) largest.add(x[i / 2][v]);
          uint8_t* to = place.in<uint8_t>(rounded.values, v) + i / 2 * width();
          if (has_output(i / 2) && place.has(v)) *reinterpret_cast<uint2*>(to) = packed;
        }
        if (largest.value() * factor > kLargestFp8 && place.has(half))
          scales[thin::row_of(half)] = -guesses[half];
      }
    }
  }

  // Calls use(a vector of an output, its column in `rounded`), for this thread's part of a row.
  template <typename T, typename Use>
  __device__ void for_each_vector(int64_t row, int cols, Use use) const {
    for (int col = threadIdx.x * kVector; col < cols; col += blockDim.x * kVector) {
      Packed8<T> x[Plain::kInputs];
      apply_at<Plain>(*this, row, col, x);
#pragma unroll
      for (int i = 0; i < Plain::kOutputs; ++i) {
        if (has_output(i)) use(x[i], i * width() + col);
      }
    }
  }

  // Of a row's first columns. All threads call it, and those that share threadIdx.y take one row.
  template <typename T>
  __device__ float largest_in(int64_t row, int cols) const {
    Largest<T> largest;
    for_each_vector<T>(row, cols, [&](const Packed8<T>& x, int) { largest.add(x); });
    return reduce_row(largest.value(), Max{});
  }
};

template <typename T, typename Source>
__global__ void guess_scales(const __grid_constant__ Source source) {
  await_previous_kernel();
  const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  if (row >= source.rounded.values.rows) return;
  const float sampled = source.template largest_in<T>(row, min(source.width(), kWarp * kVector));
  if (threadIdx.x == 0) source.rounded.scales[row] = fp8_scale(kHeadroom * sampled);
}

template <typename T, typename Source>
__global__ void redo_marked_rows(const __grid_constant__ Source source) {
  await_previous_kernel();
  const auto& [values, scales] = source.rounded;
  const int64_t first = int64_t{blockIdx.x} * kRowsPerRedo;
  const int64_t own = first + lane_index();
  unsigned marked =
      __ballot_sync(kAllLanes, lane_index() < kRowsPerRedo && own < values.rows && scales[own] < 0);
  for (; marked != 0; marked &= marked - 1) {
    const int64_t row = first + __ffs(marked) - 1;
    const float scale = fp8_scale(source.template largest_in<T>(row, source.width()));
    if (threadIdx.x == 0) scales[row] = scale;
    uint8_t* to = element<uint8_t>(source.rounded.values, row);
    const float factor = 1 / scale;
    source.template for_each_vector<T>(row, source.width(), [&](const Packed8<T>& x, int col) {
      store_fp8(to + col, unpack8(x), factor);
    });
  }
}

template <typename Job, typename Plain>
void run_in_fp8(Stream stream, const std::vector<ThinTile>& tiles, const InFp8<Plain>& source,
                Matrix thin_out) {
  const Matrix& x = source.inputs[0];
  ST_ASSERT(tiles.size() == Job::kCount && is_whole_vectors(source.rounded.values));
  with_half_type(x.dtype, [&]<typename T>(T) {
    launch(stream, guess_scales<T, InFp8<Plain>>,
           {blocks_for(x.rows, kThreads / kWarp), {kWarp, kThreads / kWarp}}, source);
    run_thin_pass<Job>(stream, tiles, source, thin_out);
    launch(stream, redo_marked_rows<T, InFp8<Plain>>, {blocks_for(x.rows, kRowsPerRedo), kThreads},
           source);
  });
}

}  // namespace

void activation_in_fp8(Stream stream, const ActivationArgs& args) {
  run_in_fp8<thin::Roles<thin::kProject>>(
      stream, in_jobs_of(1, tiles_of_a({args.next, 1}, {}, args.thin)),
      InFp8<Forward<2>>{{args.kind, {args.x, args.multiplier}}, args.rounded}, args.thin);
}

void activation_backward_in_fp8(Stream stream, const ActivationBackwardArgs& args) {
  run_in_fp8<BothSides>(
      stream, tiles_on_both_sides(args, BothSides::kCount),
      InFp8<Backward<2>>{{args.kind, {args.x, args.multiplier, args.d_out}}, args.rounded},
      args.previous_d_thin);
}

}  // namespace shardtune::cuda
