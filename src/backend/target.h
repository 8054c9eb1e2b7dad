#pragma once
// What the planner knows of a device. None of it needs the device to be present.

#include <cstdint>

#include "backend/kernel_args.h"

namespace shardtune {

enum class DeviceKind : uint8_t { Cpu, Cuda };

struct Target {
  DeviceKind kind = DeviceKind::Cpu;
  DType dtype = DType::F32;    // of activations
  int compute_capability = 0;  // 90 for Hopper; 0 on the CPU
};

// The sizes of one call of Kernels::linear or linear_backward.
struct LinearShape {
  int64_t rows = 0;
  int64_t in_features = 0;
  int64_t out_features = 0;  // of all parts
  int64_t thin_width = 0;
  bool ready_to_multiply = false;  // a single Dense part in the target's dtype, with no adapter
  bool fp8 = false;
};

// Each grows with every size, so the room for the largest batch serves all.
int64_t linear_workspace_bytes(const Target& target, const LinearShape& shape, bool backward);
int64_t attention_workspace_bytes(const Target& target, const AttentionShape& shape,
                                  const AttentionBounds& bounds, bool backward);

// Device memory that the back end and its libraries take for themselves.
int64_t backend_reserved_bytes(const Target& target);

}  // namespace shardtune
