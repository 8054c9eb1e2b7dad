#include "backend/target.h"

#include "backend/cpu/workspace.h"
#include "backend/cuda/attention/method.h"
#include "backend/cuda/workspace.h"

namespace shardtune {

AttentionMethod attention_method(const Target& target, const AttentionShape& shape) {
  ST_ASSERT(shape.soft_cap == 0 || shape.bias_reach == 0);
  return target.kind == DeviceKind::Cpu ? AttentionMethod::Tiled
                                        : cuda::choose_attention(target, shape);
}

const char* describe(AttentionMethod method) {
  ST_ASSERT(method != AttentionMethod::Auto);
  if (method == AttentionMethod::Cudnn) return "cuDNN";
  return method == AttentionMethod::Own ? "own tensor-core kernel" : "tiled kernel in f32";
}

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
