#pragma once
// What the planner knows of a device. None of it needs the device to be present.

#include <cstdint>

#include "backend/delta_args.h"
#include "backend/expert_args.h"
#include "backend/kernel_args.h"

namespace shardtune {

enum class DeviceKind : uint8_t { Cpu, Cuda };

// Own is our tensor-core kernel, and Tiled our plain one in f32, which is also the CPU's.
enum class AttentionMethod : uint8_t { Auto, Cudnn, Own, Tiled };

struct Target {
  DeviceKind kind = DeviceKind::Cpu;
  DType dtype = DType::F32;    // of activations
  int compute_capability = 0;  // 90 for Hopper; 0 on the CPU
  AttentionMethod attention = AttentionMethod::Auto;
};

// The fastest that can run `shape`, or the target's own choice, which is refused if it cannot.
// cuDNN never decodes.
AttentionMethod attention_method(const Target& target, const AttentionShape& shape);
// For the log.
const char* describe(AttentionMethod method);

// A GPU holds a norm's values in the registers of one block.
inline constexpr int64_t kWidestGpuNorm = 16'384;

// Whether a linear can multiply by its stored bytes, with nothing to unpack or fold in.
inline bool is_ready_to_multiply(size_t parts, int64_t thin_width, const PackedLayout& first,
                                 DType dtype) {
  return parts == 1 && thin_width == 0 && first.format == Format::Dense && first.dtype == dtype;
}

// In decoding, a GPU multiplies up to this many rows straight from weights that are made of runs.
// Other calls unpack the weights first, as training does.
inline constexpr int64_t kFewRows = 256;
inline constexpr int kRunCols = 32;
bool are_made_of_runs(LinearParts parts, DType activations);

// The sizes of one call of Kernels::linear or linear_backward.
struct LinearShape {
  int64_t rows = 0;
  int64_t in_features = 0;
  int64_t out_features = 0;  // of all parts
  int64_t thin_width = 0;
  bool ready_to_multiply = false;
  bool fp8 = false;
  bool decoding = false;
  bool is_unpacked = false;  // LinearArgs::unpacked is given
  bool is_rounded = false;   // and in_scales
};
// The shape of these parts alone, with no rows.
LinearShape shape_of(LinearParts parts, DType activations, bool fp8);

// The size of UnpackArgs::unpacked.
int64_t unpacked_linear_bytes(const Target& target, LinearShape shape, bool backward);

// Each grows with every size, so the room for the largest batch serves all.
int64_t linear_workspace_bytes(const Target& target, const LinearShape& shape, bool backward);
int64_t attention_workspace_bytes(const Target& target, const AttentionShape& shape,
                                  const AttentionBounds& bounds, bool backward);
int64_t expert_workspace_bytes(const Target& target, const ExpertShape& shape);
int64_t delta_workspace_bytes(const Target& target, const DeltaShape& shape, int64_t rows,
                              int64_t segments, bool backward);

// Device memory that the back end and its libraries take for themselves.
int64_t backend_reserved_bytes(const Target& target);

}  // namespace shardtune
