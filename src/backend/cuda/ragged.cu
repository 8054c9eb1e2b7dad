// What cuDNN needs around a ragged batch.

#include "backend/cuda/device.cuh"

namespace shardtune::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksPerPort = 16;

__global__ void describe(const __grid_constant__ AttentionArgs args,
                         const __grid_constant__ PortMatrices ports,
                         const __grid_constant__ AttentionScratch scratch, bool backward) {
  await_previous_kernel();
  const auto port = static_cast<Port>(blockIdx.y);
  const Matrix& matrix = ports.of[port];
  const int32_t* offsets = is_of_keys(port) ? args.key_offsets : args.query_offsets;
  const int64_t segments = args.bounds.segments;
  for (int64_t index = thread_index(); index <= segments; index += thread_count()) {
    scratch.ragged_offsets[port][index] = offsets[index] * matrix.stride;
    if (index == segments || port > kK) continue;
    (port == kQ ? scratch.query_counts : scratch.key_counts)[index] =
        offsets[index + 1] - offsets[index];
  }

  // cuDNN leaves the rows past the last segment as they are.
  if (backward ? port < kDq : port != kOut) return;
  for (int64_t row = offsets[segments] + blockIdx.x; row < matrix.rows; row += kBlocksPerPort) {
    for (int64_t col = threadIdx.x * kVector; col < matrix.cols; col += kThreads * kVector)
      store8(element<__half>(matrix, row, col), {});
  }
}

__global__ void copy_heads(Matrix from, int heads, Matrix to) {
  await_previous_kernel();
  const int from_dim = static_cast<int>(from.cols) / heads;
  const int to_dim = static_cast<int>(to.cols) / heads;
#pragma unroll 4
  for (int col = threadIdx.x; col < to.cols; col += kThreads) {
    const int within = col % to_dim;
    *element<uint16_t>(to, blockIdx.x, col) =
        within < from_dim ? *element<uint16_t>(from, blockIdx.x, col / to_dim * from_dim + within)
                          : 0;
  }
}

}  // namespace

void describe_segments(Stream stream, const AttentionArgs& args, const PortMatrices& ports,
                       const AttentionScratch& scratch) {
  const bool backward = static_cast<bool>(ports.of[kDq]);
  launch(stream, describe, {{kBlocksPerPort, backward ? kPorts : kDOut}, kThreads}, args, ports,
         scratch, backward);
}

void resize_heads(Stream stream, Matrix from, int64_t heads, Matrix to) {
  if (from.cols == to.cols) return add(stream, from, 1, {}, to);
  launch(stream, copy_heads, {blocks_for(to.rows, 1), kThreads}, from, static_cast<int>(heads), to);
}

}  // namespace shardtune::cuda
