// The scales of an FP8 product. Activations and gradients get one for each row. The weights share
// one, which LoRA's factor takes too: e4m3 spans a ratio of 28,000 at full precision.

#include "backend/cuda/fp8.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kMeasureBlocks = 128;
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
    float* largest;
  };
  Array arrays[2 * kMostParts];
};

__global__ void measure(const __grid_constant__ Measured measured) {
  await_previous_kernel();
  const Measured::Array& array = measured.arrays[blockIdx.y];
  float most = 0;
#pragma unroll 8
  for (int64_t i = thread_index(); i < array.count; i += thread_count())
    most = fmaxf(most, fabsf(load_any(array.data, array.dtype, i)));
  most = reduce_row(most, Max{});
  if (threadIdx.x == 0) atomic_max_magnitude(array.largest, most * array.scale);
}

// A block holds a row in registers, so it is read once. The thin columns follow the others.
// With few registers two of the widest blocks fit an SM, and one loads while the other stores.
template <typename T, int kItems>
__global__ __maxnreg__(kItems == kFewItems ? 32 : 64) void quantize_rows(Matrix x, Matrix thin,
                                                                         const Fp8Maxima* maxima,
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
      Floats8 extra = load8(element<float>(thin, row, col - x.cols));
      const float gain = thin_gain(*maxima);
#pragma unroll
      for (float& value : extra.at) value *= gain;
      held[item] = pack8<T>(extra);
    }
  }
  Largest<T> largest;
#pragma unroll
  for (const Packed8<T>& vector : held) largest.add(vector);
  const float scale = fp8_scale(reduce_row(largest.value(), Max{}));
  if (threadIdx.x == 0) scales[row] = scale;
  const float factor = __fdividef(1, scale);
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    if (col_of(item) < out.cols)
      store_fp8(element<uint8_t>(out, row, col_of(item)), unpack8(held[item]), factor);
  }
}

// A warp takes a row. If its thin values outgrow its scale, that rises by a power of two, which
// rounds nothing again but the values that become subnormal.
__global__ void append_to_rows(Fp8Rows in, Matrix thin, const Fp8Maxima* maxima) {
  await_previous_kernel();
  const int64_t row = thread_index() / kWarp;
  if (row >= thin.rows) return;
  const auto* extra = reinterpret_cast<const float4*>(element<float>(thin, row));
  auto* words = reinterpret_cast<uint32_t*>(element<uint8_t>(in.values, row));
  const auto width = static_cast<int>(in.values.cols / 4);
  const float gain = thin_gain(*maxima);
  float scale = in.scales[row];
  float most = 0;
  for (int i = lane_index(); i < thin.cols / 4; i += kWarp) {
    const float4 x = extra[i];
    most = fmaxf(most, fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w))));
  }
  if (const float needed = fp8_scale(gain * reduce_lanes(most, kWarp, Max{})); needed > scale) {
    const float growth = exp2f(ceilf(log2f(needed / scale)));
    const float factor = 1 / growth;
    for (int i = lane_index(); i < width; i += kWarp) {
      const auto x = static_cast<float4>(reinterpret_cast<const __nv_fp8x4_e4m3*>(words)[i]);
      words[i] = pack_fp8(x.x * factor, x.y * factor, x.z * factor, x.w * factor);
    }
    scale *= growth;
    if (lane_index() == 0) in.scales[row] = scale;
  }
  const float factor = gain / scale;
  for (int i = lane_index(); i < thin.cols / 4; i += kWarp) {
    const float4 x = extra[i];
    words[width + i] = pack_fp8(x.x * factor, x.y * factor, x.z * factor, x.w * factor);
  }
}

}  // namespace

void measure_weights(Stream stream, const UnpackArgs& args, Pieces pieces, Fp8Maxima* maxima) {
  Measured measured;
  unsigned count = 0;
  for (const auto& [weight, bias, adapter] : args.parts) {
    const PackedLayout& layout = weight.layout;
    // A packed matrix's header starts with its largest magnitude.
    static_assert(offsetof(PackedHeader, max_magnitude) == 0);
    const bool is_dense = layout.format == Format::Dense;
    if (pieces != Pieces::Changing) {
      measured.arrays[count++] = {weight.data, is_dense ? layout.dtype : DType::F32,
                                  is_dense ? layout.rows * layout.cols : 1, 1, &maxima->of_weights};
    }
    if (pieces == Pieces::Frozen || adapter.lora_rank == 0) continue;
    measured.arrays[count++] = {args.backward ? adapter.a : adapter.b, DType::F32,
                                adapter.lora_rank * (args.backward ? layout.cols : layout.rows),
                                args.backward ? 1 : fabsf(adapter.scale), &maxima->of_adapters};
  }
  const Matrix both{maxima, DType::F32, 2, kVector, kVector};
  static_assert(sizeof(Fp8Maxima) == 2 * sizeof(Floats8));
  clear(stream, pieces == Pieces::Changing ? both.row_range(1, 1) : both);
  launch(stream, measure, {{kMeasureBlocks, count}, kThreads}, measured);
}

void round_input(Stream stream, Matrix in, Matrix thin, const Fp8Maxima* maxima, Fp8Rows rounded) {
  const int64_t vectors = rounded.values.cols / kVector;
  const bool is_wide = vectors > kFewItems * kMostThreads;
  const auto threads =
      static_cast<unsigned>(round_up(ceil_div(vectors, is_wide ? kManyItems : kFewItems), kWarp));
  ST_ASSERT(is_whole_vectors(in) && threads <= kMostThreads);
  with_half_type(in.dtype, [&]<typename T>(T) {
    launch(stream, is_wide ? quantize_rows<T, kManyItems> : quantize_rows<T, kFewItems>,
           {blocks_for(in.rows, 1), threads}, in, thin, maxima, rounded.values, rounded.scales);
  });
}

void append_thin(Stream stream, Fp8Rows in, Matrix thin, const Fp8Maxima* maxima) {
  launch(stream, append_to_rows, {blocks_for(thin.rows * kWarp, kThreads), kThreads}, in, thin,
         maxima);
}

}  // namespace shardtune::cuda
