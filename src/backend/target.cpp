#include "backend/target.h"

#include "backend/cpu/workspace.h"
#include "backend/cuda/workspace.h"

namespace shardtune {

int64_t linear_workspace_bytes(const Target& target, const LinearShape& shape, bool backward) {
  if (target.kind == DeviceKind::Cpu) return cpu::linear_workspace_bytes(shape, backward);
  Carver sizes;
  cuda::carve_linear(sizes, target.dtype, shape, backward);
  return sizes.used();
}

int64_t attention_workspace_bytes(const Target& target, const AttentionShape& shape,
                                  const AttentionBounds& bounds, bool backward) {
  if (target.kind == DeviceKind::Cpu)
    return cpu::attention_workspace_bytes(shape, bounds, backward);
  Carver sizes;
  cuda::carve_attention(sizes, target, shape, bounds, backward);
  return sizes.used();
}

int64_t backend_reserved_bytes(const Target& target) {
  return target.kind == DeviceKind::Cpu ? 0 : cuda::kCublasWorkspaceBytes + cuda::kLibraryBytes;
}

}  // namespace shardtune
