// The scales of an FP8 product. Activations and gradients get one for each row. The weights share
// one, LoRA's factor included: e4m3 spans a ratio of 28,000 at full precision, which covers them.

#include "backend/cuda/fp8.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kMeasureBlocks = 64;
constexpr int kThreads = 256;
constexpr int kMostThreads = 1024;
constexpr int kFewItems = 4;
constexpr int kManyItems = 16;

struct Measured {
  struct Array {
    const void* data;
    DType dtype;
    int64_t count;
    float scale;
  };
  Array arrays[2 * kMostParts];
};

__global__ void measure(const __grid_constant__ Measured measured, float* largest) {
  await_previous_kernel();
  const Measured::Array& array = measured.arrays[blockIdx.y];
  float most = 0;
#pragma unroll 8
  for (int64_t i = thread_index(); i < array.count; i += thread_count())
    most = fmaxf(most, fabsf(load_any(array.data, array.dtype, i)));
  most = reduce_row(most, Max{});
  if (threadIdx.x == 0) atomic_max_magnitude(largest, most * array.scale);
}

// A block holds a row in registers, so it is read once. The thin columns follow the others.
// With few registers two of the widest blocks fit an SM, and one loads while the other stores.
template <typename T, int kItems>
__global__ __maxnreg__(kItems == kFewItems ? 32 : 64) void quantize_rows(Matrix x, Matrix thin,
                                                                         Matrix out,
                                                                         float* scales) {
  await_previous_kernel();
  const int64_t row = blockIdx.x;
  const auto col_of = [](int item) { return (item * blockDim.x + threadIdx.x) * kVector; };
  Packed8<T> held[kItems] = {};
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    const int col = col_of(item);
    if (col < x.cols) {
      held[item] = load_packed(element<T>(x, row, col));
    } else if (col < out.cols) {
      held[item] = pack8<T>(load8(element<float>(thin, row, col - x.cols)));
    }
  }
  // Magnitudes order as their bits do.
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < kItems * 4; ++i)
    largest = __vmaxu2(largest, held[i / 4].words[i % 4] & 0x7fff7fffU);
  const float2 pair = unpack_pair<T>(largest);
  const float most = fmaxf(pair.x, pair.y);
  const float scale = fp8_scale(reduce_row(most, Max{}));
  if (threadIdx.x == 0) scales[row] = scale;
  const float factor = __fdividef(1, scale);
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    if (col_of(item) < out.cols)
      store_fp8(element<uint8_t>(out, row, col_of(item)), unpack8(held[item]), factor);
  }
}

}  // namespace

void measure_weights(Stream stream, LinearParts parts, float* weight_max, bool backward) {
  Measured measured;
  unsigned count = 0;
  for (const auto& [weight, bias, adapter] : parts) {
    const PackedLayout& layout = weight.layout;
    // A packed matrix's header starts with its largest magnitude.
    static_assert(offsetof(PackedHeader, max_magnitude) == 0);
    measured.arrays[count++] =
        layout.format == Format::Dense
            ? Measured::Array{weight.data, layout.dtype, layout.rows * layout.cols, 1}
            : Measured::Array{weight.data, DType::F32, 1, 1};
    if (adapter.lora_rank == 0) continue;
    measured.arrays[count++] =
        backward ? Measured::Array{adapter.a, DType::F32, adapter.lora_rank * layout.cols, 1}
                 : Measured::Array{adapter.b, DType::F32, adapter.lora_rank * layout.rows,
                                   fabsf(adapter.scale)};
  }
  // The carver gives every piece far more room than one vector.
  clear(stream, {weight_max, DType::F32, 1, kVector, kVector});
  launch(stream, measure, {{kMeasureBlocks, count}, kThreads}, measured, weight_max);
}

void quantize_input(Stream stream, const LinearArgs& args, const LinearScratch& scratch) {
  const int64_t vectors = scratch.in.cols / kVector;
  const bool is_wide = vectors > kFewItems * kMostThreads;
  const auto threads =
      static_cast<unsigned>(round_up(ceil_div(vectors, is_wide ? kManyItems : kFewItems), kWarp));
  ST_ASSERT(is_whole_vectors(args.in) && threads <= kMostThreads);
  with_half_type(args.in.dtype, [&]<typename T>(T) {
    launch(stream, is_wide ? quantize_rows<T, kManyItems> : quantize_rows<T, kFewItems>,
           {blocks_for(args.in.rows, 1), threads}, args.in, args.thin, scratch.in,
           scratch.in_scales);
  });
}

}  // namespace shardtune::cuda
