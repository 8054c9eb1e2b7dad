#include "backend/cuda/workspace.h"

#include <algorithm>

#include "backend/cuda/attention/method.h"

namespace shardtune::cuda {
namespace {

constexpr int64_t kCudnnOwnBytes = kMiB;
constexpr int64_t kCudnnBytesPerSegment = 4 * kKiB;
constexpr int64_t kFewestRowsInAJob = 16;
// Work is split only while there is too little to fill the card.
constexpr int64_t kMostSplitBytes = 16 * kMiB;

int64_t summed_width(const LinearShape& shape, bool backward) {
  return (backward ? round_up(shape.out_features, kDenseRowMultiple) : shape.in_features) +
         shape.thin_width;
}

Matrix carve_aligned(Carver& carver, DType dtype, int64_t rows, int64_t cols) {
  return carver.take_matrix(dtype, rows, cols, aligned_stride(cols, dtype));
}

struct AttentionSizes {
  DType dtype;
  const AttentionShape& shape;
  const AttentionBounds& bounds;
  bool backward;

  int ports() const { return backward ? kPorts : kDOut; }
};

// Stages the ports that `needs_copy` names, or all of them if heads need padding.
void carve_staged(Carver& carver, const AttentionSizes& sizes, auto needs_copy,
                  AttentionScratch& scratch) {
  const auto& [dtype, shape, bounds, backward] = sizes;
  for (int port = 0; port < sizes.ports(); ++port) {
    if (port == kLogSums || (scratch.head_dim == shape.head_dim && !needs_copy(port))) continue;
    const bool of_keys = is_of_keys(port);
    const int64_t cols = (of_keys ? shape.kv_heads : shape.heads) * scratch.head_dim;
    scratch.staged[port] =
        carver.take_matrix(dtype, of_keys ? bounds.key_rows : bounds.query_rows, cols, cols);
  }
}

void carve_own(Carver& carver, const AttentionSizes& sizes, AttentionScratch& scratch) {
  const auto& [dtype, shape, bounds, backward] = sizes;
  scratch.head_dim = round_up(shape.head_dim, kOwnHeadMultiple);
  carve_staged(
      carver, sizes, [](int /*port*/) { return false; }, scratch);
  const int64_t rows = std::max(bounds.query_rows, backward ? bounds.key_rows : 0);
  scratch.jobs =
      carver.take_bytes((rows / kFewestRowsInAJob + bounds.segments) * kAttentionJobBytes);
  if (shape.bias_reach > 0)
    scratch.bias = carver.take<float>(shape.heads * (2 * shape.bias_reach + 1));
  if (!backward) return;
  scratch.row_terms = carver.take<RowTerms>(shape.heads * bounds.query_rows);
  if (shape.kv_heads == shape.heads) return;
  const int64_t every_head = bounds.key_rows * shape.heads * scratch.head_dim * size_of(dtype);
  for (Workspace& sums : scratch.split_sums)
    sums = carver.take_bytes(std::min(every_head, kMostSplitBytes));
}

void carve_cached(Carver& carver, const AttentionSizes& sizes, AttentionScratch& scratch) {
  const auto& [dtype, shape, bounds, backward] = sizes;
  const int64_t cols = shape.kv_heads * shape.head_dim;
  for (Matrix& rows : scratch.gathered)
    rows = carver.take_matrix(dtype, bounds.key_rows, cols, cols);
  if (scratch.method != AttentionMethod::Own) return;
  const int64_t whole = bounds.segments * shape.heads;
  const int64_t split = std::min(
      whole * most_key_splits(bounds.longest_key),
      kMostKeySplitBlocks * std::min(shape.heads / shape.kv_heads, kHeadsInAOneQueryBlock));
  scratch.splits =
      carver.take_bytes(std::max(whole, split) * (shape.head_dim + 1) * size_of(DType::F32));
}

// An upper bound, which each plan is checked against when it is built.
int64_t cudnn_workspace_bytes(const AttentionSizes& sizes, int64_t head_dim) {
  const auto& [dtype, shape, bounds, backward] = sizes;
  const int64_t own = kCudnnOwnBytes + bounds.segments * kCudnnBytesPerSegment;
  if (!backward) return own;
  // In f32: dq and a sum for each query, and with grouped heads dk and dv for each query head.
  int64_t floats = round_up(bounds.query_rows, kAttentionTile) * (head_dim + 2);
  if (shape.kv_heads != shape.heads)
    floats += 2 * round_up(bounds.key_rows, kAttentionTile) * head_dim;
  return own + floats * shape.heads * size_of(DType::F32);
}

void carve_cudnn(Carver& carver, const AttentionSizes& sizes, AttentionScratch& scratch) {
  const AttentionShape& shape = sizes.shape;
  const AttentionBounds& bounds = sizes.bounds;
  const int64_t head_dim = scratch.head_dim = round_up(shape.head_dim, kCudnnHeadMultiple);
  const int64_t rows = std::max(bounds.query_rows, bounds.key_rows);
  const bool is_huge =
      rows * (shape.heads + 2 * shape.kv_heads) * head_dim > kMostCudnnElements * 3 / 4;
  scratch.is_dense = bounds.are_exact && bounds.longest_query % kAttentionTile == 0 && !is_huge;
  // cuDNN sizes its own workspace by the gradients' strides, so those must be contiguous. So must
  // a ragged q then: the backward kernel sums dq at q's offsets, whatever dq's own are.
  const auto must_be_contiguous = [&](int port) {
    return sizes.backward && (port >= kDq || (port == kQ && !scratch.is_dense) || is_huge);
  };
  carve_staged(carver, sizes, must_be_contiguous, scratch);
  scratch.query_counts = carver.take<int32_t>(bounds.segments);
  scratch.key_counts = carver.take<int32_t>(bounds.segments);
  for (int port = 0; port < sizes.ports(); ++port)
    scratch.ragged_offsets[port] = carver.take<int64_t>(bounds.segments + 1);
  scratch.cudnn = carver.take_bytes(cudnn_workspace_bytes(sizes, head_dim));
}

}  // namespace

UnpackedLinear carve_unpacked(Carver& carver, DType dtype, const LinearShape& shape,
                              bool backward) {
  const int64_t out = round_up(shape.out_features, kDenseRowMultiple);
  const int64_t summed = summed_width(shape, backward);
  const int64_t produced = backward ? shape.in_features : out;

  UnpackedLinear unpacked;
  // Either direction has the room, so that they can share what follows.
  void* const bias = carver.take_bytes(out * size_of(dtype)).data;
  if (!backward) unpacked.bias = bias;
  if (shape.fp8) {
    unpacked.weights = carve_aligned(carver, DType::U8, produced, summed);
    unpacked.weight_scales = carver.take<float>(produced);
    unpacked.maxima = carver.take<Fp8Maxima>(1);
  } else if (shape.is_unpacked) {
    // One matrix serves both directions: s B lies beside W, and A below it.
    unpacked.weights =
        carve_aligned(carver, dtype, out + shape.thin_width, shape.in_features + shape.thin_width);
    unpacked.weights.rows = backward ? summed : produced;
    unpacked.weights.cols = backward ? produced : summed;
  } else if (!shape.ready_to_multiply) {
    unpacked.weights = backward ? carve_aligned(carver, dtype, summed, produced)
                                : carve_aligned(carver, dtype, produced, summed);
  }
  return unpacked;
}

Fp8Rows carve_rounded(Carver& carver, const LinearShape& shape, bool backward) {
  return {carve_aligned(carver, DType::U8, shape.rows, summed_width(shape, backward)),
          carver.take<float>(shape.rows)};
}

int64_t few_rows_workspace_bytes(const LinearShape& shape) {
  const int64_t share = std::min(shape.rows, kFewRows) * size_of(DType::F32) *
                        share_stride(shape.out_features, shape.thin_width);
  return std::clamp(kMostSplitBytes, share, share * kMostSumSplits);
}

AttentionScratch carve_attention(Carver& carver, const Target& target, const AttentionShape& shape,
                                 const AttentionBounds& bounds, bool backward) {
  AttentionScratch scratch{.method = attention_method(target, shape), .head_dim = shape.head_dim};
  const AttentionSizes sizes{target.dtype, shape, bounds, backward};
  if (shape.cached) carve_cached(carver, sizes, scratch);
  if (scratch.method == AttentionMethod::Cudnn) {
    carve_cudnn(carver, sizes, scratch);
  } else if (scratch.method == AttentionMethod::Own) {
    carve_own(carver, sizes, scratch);
  } else if (backward) {
    scratch.row_dots = carver.take<float>(bounds.query_rows * shape.heads);
  }
  return scratch;
}

ExpertScratch carve_experts(Carver& carver, DType dtype, const ExpertShape& shape) {
  ExpertScratch scratch{
      .factor = carver.take_matrix(dtype, shape.experts * shape.lora_rank, shape.cols, shape.cols),
      .rows = carver.take_matrix(dtype, shape.sums_rows ? shape.rows : 0, shape.cols, shape.cols)};
  const int64_t elements = shape.depth * shape.cols;
  if (elements == 0) return scratch;
  // Few experts at once would leave much of the card idle at the end of each product, which costs
  // more the more rows there are.
  const int64_t room = carver.left_or(std::max(256 * kMiB, shape.rows * 16 * kKiB));
  const int64_t at_once = std::clamp<int64_t>(room / (elements * size_of(dtype)), 1, shape.experts);
  scratch.weights = carver.take_matrix(dtype, at_once, elements, elements);
  return scratch;
}

DeltaScratch carve_delta(Carver& carver, DType dtype, const DeltaShape& shape, int64_t rows,
                         int64_t segments, bool backward) {
  const auto take = [&](int64_t height, int64_t cols) {
    return carver.take_matrix(dtype, height, cols, cols);
  };
  const int64_t entries = delta_slots(rows, segments) * shape.value_heads;
  DeltaScratch scratch{carver.take<float>(entries * 2 * kDeltaChunk),
                       take(entries * kDeltaChunk, kDeltaChunk),
                       take(entries * kDeltaChunk, kDeltaChunk)};
  if (!backward) return scratch;
  scratch.states = take(entries * shape.value_dim, shape.key_dim);
  scratch.d_states = take(entries * shape.value_dim, shape.key_dim);
  scratch.updates = take(rows, shape.value_heads * shape.value_dim);
  scratch.dq = take(rows, shape.value_heads * shape.key_dim);
  scratch.dk = take(rows, shape.value_heads * shape.key_dim);
  return scratch;
}

}  // namespace shardtune::cuda
