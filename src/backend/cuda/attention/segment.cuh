#pragma once
// The segments of a ragged batch, as kernels see them.

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {

struct Segment {
  int first_query;
  int first_key;
  int queries;
  int keys;

  __device__ Segment(const AttentionArgs& args, int index)
      : first_query(args.query_offsets[index]),
        first_key(args.key_offsets[index]),
        queries(args.query_offsets[index + 1] - first_query),
        keys(args.key_offsets[index + 1] - first_key) {}

  __device__ int position(int query) const { return query + keys - queries; }
};

// One of `blocks` blocks' share of clearing a 16-bit matrix past its last segment.
__device__ inline void clear_rows_from(const Matrix& matrix, int64_t first, int block, int blocks) {
  for (int64_t row = first + block; row < matrix.rows; row += blocks) {
    for (int64_t col = threadIdx.x * kVector; col < matrix.cols; col += blockDim.x * kVector)
      store8(element<__half>(matrix, row, col), {});
  }
}

}  // namespace shardtune::cuda
