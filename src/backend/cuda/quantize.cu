// Packing on the device while a model loads. The bytes equal those of quant/quantize.cpp.

#include <algorithm>
#include <cfloat>

#include "backend/cuda/device.cuh"
#include "quant/quantize.h"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = kNestedBlock;
constexpr int kBlock = 64;
constexpr int kLanesPerBlock = kBlock / kVector;
constexpr int kMostBlocks = 4096;
constexpr int kInt8Zero = 128;

struct Packing {
  Matrix values;
  PackedLayout layout;
  PackedSections sections;
  std::byte* data;

  template <typename T>
  __host__ __device__ T* section(int64_t offset) const {
    return reinterpret_cast<T*>(data + offset);
  }
  __device__ PackedHeader* header() const { return section<PackedHeader>(0); }
  __host__ __device__ int64_t elements() const { return layout.rows * layout.cols; }
  __host__ __device__ int64_t blocks() const { return ceil_div(elements(), kBlock); }
};

// Compares bit patterns, so that a NaN wins and shows in the loss.
struct Larger {
  __device__ float operator()(float a, float b) const {
    return __int_as_float(max(__float_as_int(a), __float_as_int(b)));
  }
};

__device__ float magnitude(float x) { return __int_as_float(__float_as_int(x) & 0x7fffffff); }
__device__ float reciprocal(float absmax) { return 1.0F / fmaxf(absmax, FLT_MIN); }

__global__ void draw_normal(Matrix values, float deviation, uint64_t key) {
  await_previous_kernel();
  for (int64_t i = thread_index(); i < values.rows * values.cols; i += thread_count()) {
    store_any(values.data, values.dtype, i, deviation * random_normal(key, i));
  }
}

__global__ void convert_dense(Packing job) {
  await_previous_kernel();
  for (int64_t i = thread_index(); i < job.elements(); i += thread_count()) {
    store_any(job.data, job.layout.dtype, i, load_any(job.values.data, job.values.dtype, i));
  }
}

__global__ void write_header(Packing job, const __grid_constant__ PackedHeader header) {
  await_previous_kernel();
  if (threadIdx.x < 16) job.header()->codebook[threadIdx.x] = header.codebook[threadIdx.x];
  job.header()->scale_map[threadIdx.x] = header.scale_map[threadIdx.x];
}

// Eight lanes take a block of 64 elements.
__global__ void code_four_bit(Packing job, const __grid_constant__ FourBitRule rule,
                              float* scales) {
  await_previous_kernel();
  const int64_t first = thread_index() * kVector;
  const int count =
      static_cast<int>(max(int64_t{0}, min(int64_t{kVector}, job.elements() - first)));
  Floats8 x{};
  if (count == kVector) x = load8_any(job.values.data, job.values.dtype, first);
  float absmax = 0;
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    if (count < kVector && i < count)
      x.at[i] = load_any(job.values.data, job.values.dtype, first + i);
    absmax = Larger{}(absmax, magnitude(x.at[i]));
  }
  absmax = reduce_lanes(absmax, kLanesPerBlock, Larger{});
  if (count == 0) return;

  uint32_t codes = 0;
#pragma unroll
  for (int i = 0; i < kVector; ++i) {
    const float scaled = x.at[i] * reciprocal(absmax);
    const float compared = job.layout.format == Format::Fp4 ? fabsf(scaled) : scaled;
    uint32_t code = rule.code_of_rank[0];
#pragma unroll
    for (int t = 0; t < 15; ++t)
      code = compared > rule.thresholds[t] ? rule.code_of_rank[t + 1] : code;
    if (i / 2 * 2 < count) codes |= (code | (compared > scaled ? 8 : 0)) << (4 * (i ^ 1));
  }
  job.section<uint32_t>(job.sections.codes)[thread_index()] = codes;
  if (threadIdx.x % kLanesPerBlock == 0) scales[first / kBlock] = absmax;
}

// One block, and in f64, so the mean is the same on every rank.
__global__ void find_mean(Packing job, const float* scales) {
  await_previous_kernel();
  double sum = 0;
#pragma unroll 16
  for (int64_t i = threadIdx.x; i < job.blocks(); i += blockDim.x) sum += scales[i];
  sum = reduce_row(sum);
  if (threadIdx.x == 0)
    job.header()->scale_offset = static_cast<float>(sum / static_cast<double>(job.blocks()));
}

// Quantizes the scales if asked to, and records the largest as it will be read back.
__global__ void finish_scales(Packing job, const float* scales) {
  await_previous_kernel();
  PackedHeader& header = *job.header();
  const bool is_inside = thread_index() < job.blocks();
  float scale = is_inside ? scales[thread_index()] : 0;
  if (job.layout.double_quant) {
    const float centred = is_inside ? scale - header.scale_offset : 0;
    const float absmax = reduce_row(magnitude(centred), Larger{});
    const int code = nearest_in_map(header.scale_map, centred * reciprocal(absmax));
    if (threadIdx.x == 0) job.section<float>(job.sections.nested_scales)[blockIdx.x] = absmax;
    if (is_inside) job.section<uint8_t>(job.sections.scales)[thread_index()] = code;
    scale = is_inside ? __fmul_rn(header.scale_map[code], absmax) + header.scale_offset : 0;
  }
  scale = reduce_row(magnitude(scale), Larger{});
  if (threadIdx.x == 0) atomic_max_magnitude(&header.max_magnitude, scale);
}

// A block takes a row. bitsandbytes goes through fp16; a row that would overflow there does not.
__global__ void code_int8(Packing job) {
  await_previous_kernel();
  const int64_t row = blockIdx.x;
  float absmax = 0;
  for (int64_t col = threadIdx.x; col < job.layout.cols; col += kThreads)
    absmax = Larger{}(absmax, magnitude(load_at(job.values, row, col)));
  absmax = reduce_row(absmax, Larger{});
  const bool fits_half = isfinite(__half2float(__float2half(absmax)));
  const auto rounded = [&](float x) { return fits_half ? __half2float(__float2half(x)) : x; };
  absmax = rounded(absmax);
  const float factor = absmax > 0 ? 1.0F / absmax * 127.0F : 0;
  auto* codes = job.section<uint8_t>(job.sections.codes + row * job.layout.affine_row_bytes());
  for (int64_t col = threadIdx.x; col < job.layout.cols; col += kThreads) {
    codes[col] = __float2int_rn(rounded(load_at(job.values, row, col)) * factor) + kInt8Zero;
  }
  if (threadIdx.x > 0) return;
  job.section<float>(job.sections.scales)[row] = absmax / 127.0F;
  job.section<uint16_t>(job.sections.zeros)[row] = kInt8Zero;
  atomic_max_magnitude(&job.header()->max_magnitude, absmax / 127.0F * kInt8Zero);
}

Grid striding_grid(int64_t count) {
  return {std::min<unsigned>(kMostBlocks, blocks_for(count, kThreads)), kThreads};
}

void quantize_four_bit(Stream stream, const Packing& job, Workspace workspace) {
  ST_ASSERT(job.layout.group == kBlock);
  const FourBitRule& rule = four_bit_rule(job.layout.format);
  PackedHeader header{};
  std::ranges::copy(rule.codebook, header.codebook);
  if (job.layout.double_quant) std::ranges::copy(signed_dynamic_map(), header.scale_map);
  float* scales = job.layout.double_quant ? Carver(workspace).take<float>(job.blocks())
                                          : job.section<float>(job.sections.scales);

  launch(stream, write_header, {1, kThreads}, job, header);
  launch(stream, code_four_bit, {blocks_for(job.elements(), kThreads * kVector), kThreads}, job,
         rule, scales);
  if (job.layout.double_quant) launch(stream, find_mean, {1, 1024}, job, scales);
  launch(stream, finish_scales, {blocks_for(job.blocks(), kThreads), kThreads}, job, scales);
}

}  // namespace

void fill_normal(Stream stream, Matrix values, float deviation, uint64_t key) {
  launch(stream, draw_normal, striding_grid(values.rows * values.cols), values, deviation, key);
}

void quantize(Stream stream, Matrix values, const PackedLayout& layout, std::byte* packed,
              Workspace workspace) {
  const Packing job{values, layout, sections_of(layout), packed};
  check(cudaMemsetAsync(packed, 0, job.sections.bytes, stream), "clearing a matrix");
  if (layout.format == Format::Dense)
    return launch(stream, convert_dense, striding_grid(job.elements()), job);
  if (layout.format != Format::Affine) return quantize_four_bit(stream, job, workspace);
  ST_ASSERT(layout.bits == 8 && layout.group == layout.cols);
  launch(stream, code_int8, {blocks_for(layout.rows, 1), kThreads}, job);
}

}  // namespace shardtune::cuda
