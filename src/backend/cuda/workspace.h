#pragma once
// The scratch memory of the CUDA kernels. Plain C++: `plan` needs it in a build without CUDA.

#include <algorithm>

#include "backend/carver.h"
#include "backend/target.h"

namespace shardtune::cuda {

inline constexpr int64_t kCublasWorkspaceBytes = 32 * kMiB;
// The code, handles and graphs that cuBLASLt and cuDNN load, which came to 51 MiB on an H200.
inline constexpr int64_t kLibraryBytes = 56 * kMiB;

// The largest magnitudes in a product's second factor. Each starts a vector, to be cleared alone.
struct Fp8Maxima {
  alignas(32) float of_weights;
  alignas(32) float of_adapters;
};

struct UnpackedLinear {
  // [W | s B] in the forward pass; [W ; A] in the backward pass, transposed for FP8, whose
  // products need both factors to run along the sum. FP8 matrices have the dtype U8.
  Matrix weights;
  void* bias = nullptr;
  // FP8 only.
  float* weight_scales = nullptr;
  Fp8Maxima* maxima = nullptr;
};

// The frozen weights, or what changes between products: adapters, bias and scales.
enum class Pieces : uint8_t { Frozen, Changing, All };

UnpackedLinear carve_unpacked(Carver& carver, DType dtype, const LinearShape& shape, bool backward);
// For an FP8 product's input, with room for the thin columns.
Fp8Rows carve_rounded(Carver& carver, const LinearShape& shape, bool backward);

// few_rows/ splits a product's sum, and each split leaves its share of the result and of thin.
inline constexpr int kMostSumSplits = 16;
inline constexpr int kShareBlockCols = 256;  // Each part starts a block.
constexpr int64_t share_stride(int64_t out_features, int64_t thin_width) {
  return round_up(out_features + (int64_t{kMostParts} * kShareBlockCols) + thin_width, 32);
}
int64_t few_rows_workspace_bytes(const LinearShape& shape);

// The tensors that attention reads or writes. For cuDNN, each has a ragged offset for every
// segment.
enum Port : uint8_t { kQ, kK, kV, kOut, kLogSums, kDOut, kDq, kDk, kDv, kPorts };

ST_HOST_DEVICE constexpr bool is_of_keys(int port) {
  return port == kK || port == kV || port == kDk || port == kDv;
}

// cuDNN's bounds are rounded up to whole tiles.
inline constexpr int64_t kAttentionTile = 128;

inline constexpr int64_t kAttentionJobBytes = 32;

// What our backward pass needs of a query, for each head.
struct alignas(8) RowTerms {
  float log2_sum;
  float mean;  // out . d_out
};

// one_query.cu splits a segment's keys while it has fewer blocks than this.
inline constexpr int64_t kMostKeySplitBlocks = 2048;
inline constexpr int64_t kWidestOneQueryHead = 256;
inline constexpr int64_t kHeadsInAOneQueryBlock = 16;
constexpr int64_t most_key_splits(int64_t longest_key) {
  return std::clamp<int64_t>(longest_key / (2 * kPageRows), 1, 128);
}

struct AttentionScratch {
  AttentionMethod method = AttentionMethod::Tiled;
  int64_t head_dim = 0;  // as the kernel sees it
  // Contiguous copies with padded heads, for the tensors that it may not take as they are.
  Matrix staged[kPorts];

  // Cached.
  Matrix gathered[2];  // keys and values, out of their pages
  Workspace splits;    // one_query.cu's

  // Tiled.
  float* row_dots = nullptr;  // out . d_out, for each row and head

  // Own.
  Workspace jobs;
  float* bias = nullptr;
  RowTerms* row_terms = nullptr;  // [heads, query rows]
  Workspace split_sums[2];        // parts of dk and dv

  // cuDNN. Its dense kernels, which need no offsets or counts, are about a tenth faster.
  bool is_dense = false;
  int64_t* ragged_offsets[kPorts] = {};
  int32_t* query_counts = nullptr;
  int32_t* key_counts = nullptr;
  Workspace cudnn;
};

AttentionScratch carve_attention(Carver& carver, const Target& target, const AttentionShape& shape,
                                 const AttentionBounds& bounds, bool backward);

struct ExpertScratch {
  Matrix weights;  // [experts_at_once, weight rows * weight cols], unpacked
  Matrix factor;   // [experts * lora_rank, cols], rounded
  Matrix rows;     // the routed rows of a result that is summed
};

ExpertScratch carve_experts(Carver& carver, DType dtype, const ExpertShape& shape);

inline constexpr int kDeltaChunk = 64;

// A segment's chunks take the slots from offset / kDeltaChunk + segment on, so no two meet.
ST_HOST_DEVICE inline int64_t delta_slots(int64_t rows, int64_t segments) {
  return rows / kDeltaChunk + segments;
}

// delta/chunk.cuh has the symbols. The first five have an entry for each slot and value head.
struct DeltaScratch {
  float* gates = nullptr;  // c and beta, kDeltaChunk of each
  Matrix inverses;         // T
  Matrix scores;           // P
  // The backward pass alone.
  Matrix states;    // S^T on entering the chunk
  Matrix d_states;  // its gradient on leaving
  Matrix updates;   // U, shaped as v
  Matrix dq, dk;    // for each value head
};

DeltaScratch carve_delta(Carver& carver, DType dtype, const DeltaShape& shape, int64_t rows,
                         int64_t segments, bool backward);

}  // namespace shardtune::cuda
