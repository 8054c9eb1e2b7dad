// Lays cached keys and values end to end, as the kernels for many queries take them.

#include "backend/cuda/attention/segment.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 256;

// The grid is pages by segments.
template <typename T>
__global__ void gather(const __grid_constant__ AttentionArgs args, Matrix k, Matrix v) {
  await_previous_kernel();
  const Segment segment(args, blockIdx.y);
  const int first = blockIdx.x * kPageRows;
  const int vectors = static_cast<int>(k.cols / kVector);
  for (int i = threadIdx.x; i < min(kPageRows, segment.keys - first) * vectors; i += kThreads) {
    const int key = first + i / vectors;
    const int col = i % vectors * kVector;
    const int64_t row = args.cache.row_of(blockIdx.y, key);
    store_packed(element<T>(k, segment.first_key + key, col),
                 load_packed(element<T>(args.k, row, col)));
    store_packed(element<T>(v, segment.first_key + key, col),
                 load_packed(element<T>(args.v, row, col)));
  }
}

}  // namespace

void gather_pages(Stream stream, const AttentionArgs& args, Matrix k, Matrix v) {
  ST_ASSERT(is_whole_vectors(args.k) && is_whole_vectors(args.v));
  const Grid grid{
      {blocks_for(args.bounds.longest_key, kPageRows), blocks_for(args.bounds.segments, 1)},
      kThreads};
  launch(stream, k.dtype == DType::F32 ? gather<float> : gather<__half>, grid, args, k, v);
}

}  // namespace shardtune::cuda
