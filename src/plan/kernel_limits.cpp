#include "plan/kernel_limits.h"

#include <algorithm>

#include "core/error.h"
#include "ops/attention.h"

namespace shardtune {

void check_kernel_limits(const Graph& model, const Target& target) {
  if (target.kind == DeviceKind::Cpu) return;
  for (const Weight& weight : model.weights) {
    const int64_t width = weight.layout.cols;
    if (weight.role != WeightRole::Gain || (width % 8 == 0 && width <= kWidestGpuNorm)) continue;
    refuse("{} is a norm over {} values, but a GPU needs a multiple of 8 up to {}; set device: cpu",
           weight.name, width, kWidestGpuNorm);
  }
  for (const AttentionShape& shape : attention_shapes(model)) attention_method(target, shape);
}

std::vector<AttentionShape> attention_shapes(const Graph& graph,
                                             std::vector<AttentionShape> known) {
  for (const Node& node : graph.nodes) {
    const auto* attention = node.as<ops::Attention>();
    if (attention != nullptr && std::ranges::count(known, attention->spec().shape) == 0)
      known.push_back(attention->spec().shape);
  }
  return known;
}

}  // namespace shardtune
