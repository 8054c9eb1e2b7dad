#pragma once
// The scratch memory of the CUDA kernels. Plain C++: `plan` needs it in a build without CUDA.

#include "backend/carver.h"
#include "backend/target.h"

namespace shardtune::cuda {

inline constexpr int64_t kCublasWorkspaceBytes = 32 * kMiB;
// The code, handles and graphs that cuBLASLt and cuDNN load, as measured on an H100.
inline constexpr int64_t kLibraryBytes = 40 * kMiB;

struct LinearScratch {
  // [W | s B] in the forward pass; [W ; A] in the backward pass, transposed for FP8, whose
  // products need both factors to run along the sum. FP8 matrices have the dtype U8.
  Matrix weights;
  void* bias = nullptr;
  // FP8 only.
  Matrix in;
  float* in_scales = nullptr;
  float* weight_scales = nullptr;
  float* weight_max = nullptr;
};

LinearScratch carve_linear(Carver& carver, DType dtype, const LinearShape& shape, bool backward);

// Whether cuDNN runs this attention, rather than the tiled kernel.
bool uses_cudnn(const Target& target, const AttentionShape& shape);

// The tensors that cuDNN reads or writes. Each has a ragged offset for every segment.
enum Port : uint8_t { kQ, kK, kV, kOut, kLogSums, kDOut, kDq, kDk, kDv, kPorts };

ST_HOST_DEVICE constexpr bool is_of_keys(int port) {
  return port == kK || port == kV || port == kDk || port == kDv;
}

inline constexpr int64_t kHeadMultiple = 16;
// cuDNN's bounds are rounded up to whole tiles.
inline constexpr int64_t kAttentionTile = 128;

struct AttentionScratch {
  float* row_dots = nullptr;  // The tiled backward pass: out . d_out, for each row and head.

  int64_t* ragged_offsets[kPorts] = {};
  int32_t* query_counts = nullptr;
  int32_t* key_counts = nullptr;
  // Contiguous copies with padded heads, for the tensors that cuDNN may not take as they are.
  Matrix staged[kPorts];
  Workspace cudnn;
};

AttentionScratch carve_attention(Carver& carver, const Target& target, const AttentionShape& shape,
                                 const AttentionBounds& bounds, bool backward);

}  // namespace shardtune::cuda
