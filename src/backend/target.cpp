#include "backend/target.h"

#include <algorithm>

#include "backend/cpu/workspace.h"
#include "backend/cuda/attention/method.h"
#include "backend/cuda/workspace.h"
#include "backend/delta_recurrence.h"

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

bool are_made_of_runs(LinearParts parts, DType activations) {
  return std::ranges::all_of(parts, [activations](const LinearPart& part) {
    const PackedLayout& layout = part.weight.layout;
    if (activations == DType::F32 || layout.cols % kRunCols != 0) return false;
    if (layout.format == Format::Dense) return layout.dtype == activations;
    return layout.group % kRunCols == 0 && !layout.has_group_index;
  });
}

LinearShape shape_of(LinearParts parts, DType activations, bool fp8) {
  const PackedLayout& first = parts.front().weight.layout;
  LinearShape shape{.in_features = first.cols, .fp8 = fp8};
  for (const LinearPart& part : parts) {
    shape.out_features += part.weight.layout.rows;
    shape.thin_width += thin_width(part.adapter.lora_rank);
  }
  shape.ready_to_multiply =
      is_ready_to_multiply(parts.size(), shape.thin_width, first, activations);
  return shape;
}

int64_t unpacked_linear_bytes(const Target& target, LinearShape shape, bool backward) {
  if (target.kind == DeviceKind::Cpu) return cpu::unpacked_linear_bytes(shape);
  shape.is_unpacked = true;
  Carver sizes;
  cuda::carve_unpacked(sizes, target.dtype, shape, backward);
  return sizes.used();
}

int64_t linear_workspace_bytes(const Target& target, const LinearShape& shape, bool backward) {
  if (target.kind == DeviceKind::Cpu) return cpu::linear_workspace_bytes(shape, backward);
  Carver sizes;
  if (!shape.is_unpacked) cuda::carve_unpacked(sizes, target.dtype, shape, backward);
  if (shape.fp8 && !shape.is_rounded) cuda::carve_rounded(sizes, shape, backward);
  const bool may_be_few = shape.decoding && !shape.ready_to_multiply;
  return std::max(sizes.used(), may_be_few ? cuda::few_rows_workspace_bytes(shape) : 0);
}

int64_t attention_workspace_bytes(const Target& target, const AttentionShape& shape,
                                  const AttentionBounds& bounds, bool backward) {
  if (target.kind == DeviceKind::Cpu)
    return cpu::attention_workspace_bytes(shape, bounds, backward);
  Carver sizes;
  cuda::carve_attention(sizes, target, shape, bounds, backward);
  return sizes.used();
}

int64_t expert_workspace_bytes(const Target& target, const ExpertShape& shape) {
  if (target.kind == DeviceKind::Cpu) return cpu::expert_workspace_bytes(shape);
  Carver sizes;
  cuda::carve_experts(sizes, target.dtype, shape);
  return sizes.used();
}

int64_t delta_workspace_bytes(const Target& target, const DeltaShape& shape, int64_t rows,
                              int64_t segments, bool backward) {
  if (target.dtype == DType::F32) return recurrence_workspace_bytes(shape, segments);
  Carver sizes;
  cuda::carve_delta(sizes, target.dtype, shape, rows, segments, backward);
  return sizes.used();
}

int64_t backend_reserved_bytes(const Target& target) {
  return target.kind == DeviceKind::Cpu ? 0 : cuda::kCublasWorkspaceBytes + cuda::kLibraryBytes;
}

}  // namespace shardtune
