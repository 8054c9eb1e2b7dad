// The small kernels around attention: cuDNN's view of a ragged batch, and copies of heads.

#include "backend/cuda/attention/segment.cuh"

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
  clear_rows_from(matrix, offsets[segments], blockIdx.x, kBlocksPerPort);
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

// A thread for each vector of each of the two results.
__global__ void add_heads(std::array<Matrix, 2> parts, int head_dim, std::array<Matrix, 2> sums) {
  await_previous_kernel();
  const Matrix from = blockIdx.y == 0 ? parts[0] : parts[1];
  const Matrix to = blockIdx.y == 0 ? sums[0] : sums[1];
  const auto cols = static_cast<int>(to.cols);
  const auto index = static_cast<int>(thread_index() * kVector);
  const int row = index / cols;
  const int col = index % cols;
  if (row >= to.rows) return;
  const int run = static_cast<int>(from.cols) / cols;
  const int64_t first = row * from.stride + col / head_dim * run * head_dim + col % head_dim;
  Floats8 sum{};
  for (int part = 0; part < run; ++part) {
    const Floats8 x = load8_any(from.data, from.dtype, first + part * head_dim);
#pragma unroll
    for (int i = 0; i < kVector; ++i) sum.at[i] += x.at[i];
  }
  if (to.dtype == DType::BF16) return store8(element<__nv_bfloat16>(to, row, col), sum);
  store8(element<__half>(to, row, col), sum);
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

void sum_heads(Stream stream, std::array<Matrix, 2> parts, int64_t head_dim,
               std::array<Matrix, 2> sums) {
  launch(stream, add_heads,
         {{blocks_for(sums[0].rows * sums[0].cols, kThreads * kVector), 2}, kThreads}, parts,
         static_cast<int>(head_dim), sums);
}

}  // namespace shardtune::cuda
