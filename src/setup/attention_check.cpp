#include "setup/attention_check.h"

#include "backend/check/self_check.h"
#include "core/error.h"
#include "core/log.h"
#include "plan/kernel_limits.h"
#include "plan/programs.h"

namespace shardtune {

void check_planned_attention(Backend& backend, const Plan& plan) {
  const Target& target = backend.target();
  if (target.kind == DeviceKind::Cpu) return;
  std::vector<AttentionShape> shapes;
  for (const Program& program : plan.programs->table)
    shapes = attention_shapes(program.graph, shapes);

  for (const AttentionShape& shape : shapes) {
    const AttentionMethod method = attention_method(target, shape);
    const KernelCheck check =
        check_attention(backend, shape, plan.request.trains() && !shape.cached,
                        may_have_full_segments(plan.request.limits));
    log::debug("self-check: {}", check.verdict());
    if (!check.passed()) {
      fail(
          "attention fails its self-check on the {}\n  {}\n  try attention: {}, and please report "
          "it with the output of `shardtune doctor`",
          backend.description(), check.verdict(), method == AttentionMethod::Own ? "tiled" : "own");
    }
    if (method == AttentionMethod::Tiled && target.attention != method &&
        target.dtype != DType::F32 && !shape.cached) {
      log::warn(
          "heads of size {} are too wide for this GPU's shared memory, so they run on the "
          "tiled kernel, which is much slower",
          shape.head_dim);
    }
  }
}

}  // namespace shardtune
