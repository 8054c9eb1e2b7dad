#include "backend/cuda/workspace.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace shardtune::cuda {
namespace {

constexpr int64_t kMostCudnnElements = int64_t{1} << 31;
constexpr int64_t kCudnnOwnBytes = kMiB;
constexpr int64_t kCudnnBytesPerSegment = 4 * kKiB;

bool tiled_attention_requested() {
  const char* choice = std::getenv("SHARDTUNE_ATTENTION");
  return choice != nullptr && std::string_view(choice) == "tiled";
}

// An upper bound, which each plan is checked against when it is built.
int64_t cudnn_workspace_bytes(const Target& target, const AttentionShape& shape,
                              const AttentionBounds& bounds, bool backward) {
  const int64_t own = kCudnnOwnBytes + bounds.segments * kCudnnBytesPerSegment;
  if (!backward) return own;
  // On SM8x and SM12x, cuDNN pads every segment to the longest.
  const int major = target.compute_capability / 10;
  const bool pads = major == 8 || major == 12;
  const auto rows = [&](int64_t total, int64_t longest) {
    return pads ? bounds.segments * round_up(longest, kAttentionTile)
                : round_up(total, kAttentionTile);
  };
  const int64_t head_dim = round_up(shape.head_dim, kHeadMultiple);
  // In f32: dq and a sum for each query, and with grouped heads dk and dv for each query head.
  int64_t floats = rows(bounds.query_rows, bounds.longest_query) * (head_dim + 2);
  if (shape.kv_heads != shape.heads)
    floats += 2 * rows(bounds.key_rows, bounds.longest_key) * head_dim;
  return own + floats * shape.heads * size_of(DType::F32);
}

}  // namespace

LinearScratch carve_linear(Carver& carver, DType dtype, const LinearShape& shape, bool backward) {
  const int64_t out = round_up(shape.out_features, kDenseRowMultiple);
  const int64_t summed = (backward ? out : shape.in_features) + shape.thin_width;
  const int64_t produced = backward ? shape.in_features : out;
  const auto matrix = [&](DType type, int64_t rows, int64_t cols) {
    return carver.take_matrix(type, rows, cols, aligned_stride(cols, type));
  };

  LinearScratch scratch;
  if (!backward) scratch.bias = carver.take_bytes(out * size_of(dtype)).data;
  if (shape.fp8) {
    scratch.weights = matrix(DType::U8, produced, summed);
    scratch.in = matrix(DType::U8, shape.rows, summed);
    scratch.in_scales = carver.take<float>(shape.rows);
    scratch.weight_scales = carver.take<float>(produced);
    scratch.weight_max = carver.take<float>(1);
  } else if (!shape.ready_to_multiply) {
    scratch.weights = backward ? matrix(dtype, summed, produced) : matrix(dtype, produced, summed);
  }
  return scratch;
}

bool uses_cudnn(const Target& target, const AttentionShape& shape) {
  const int64_t widest_head = target.compute_capability == 90 ? 256 : 128;
  return target.dtype != DType::F32 && shape.bias_reach == 0 && !shape.cached &&
         shape.head_dim <= widest_head && !tiled_attention_requested();
}

AttentionScratch carve_attention(Carver& carver, const Target& target, const AttentionShape& shape,
                                 const AttentionBounds& bounds, bool backward) {
  AttentionScratch scratch;
  if (!uses_cudnn(target, shape)) {
    if (backward) scratch.row_dots = carver.take<float>(bounds.query_rows * shape.heads);
    return scratch;
  }

  scratch.query_counts = carver.take<int32_t>(bounds.segments);
  scratch.key_counts = carver.take<int32_t>(bounds.segments);
  const int64_t head_dim = round_up(shape.head_dim, kHeadMultiple);
  // The backward pass goes wrong past 2^31 elements of one tensor, stride included.
  const int64_t rows = std::max(bounds.query_rows, bounds.key_rows);
  const bool is_huge =
      rows * (shape.heads + 2 * shape.kv_heads) * head_dim > kMostCudnnElements * 3 / 4;
  if (backward && rows * shape.heads * head_dim >= kMostCudnnElements) {
    refuse(
        "a micro-batch of {} tokens is more than cuDNN's attention can index, which is {} for this "
        "model; lower per_device_train_batch_size or max_length",
        rows, (kMostCudnnElements - 1) / (shape.heads * head_dim));
  }
  for (int port = 0; port < (backward ? kPorts : kDOut); ++port) {
    scratch.ragged_offsets[port] = carver.take<int64_t>(bounds.segments + 1);
    // cuDNN sizes its own workspace by the gradients' strides, so those must be contiguous. So must
    // q then: the backward kernel sums dq at q's offsets, whatever dq's own are.
    const bool must_be_contiguous = backward && (port >= kDq || port == kQ || is_huge);
    if (port == kLogSums || (head_dim == shape.head_dim && !must_be_contiguous)) continue;
    const bool of_keys = is_of_keys(port);
    const int64_t cols = (of_keys ? shape.kv_heads : shape.heads) * head_dim;
    scratch.staged[port] =
        carver.take_matrix(target.dtype, of_keys ? bounds.key_rows : bounds.query_rows, cols, cols);
  }
  scratch.cudnn = carver.take_bytes(cudnn_workspace_bytes(target, shape, bounds, backward));
  return scratch;
}

}  // namespace shardtune::cuda
