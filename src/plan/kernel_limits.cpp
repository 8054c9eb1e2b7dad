#include "plan/kernel_limits.h"

#include <algorithm>

#include "backend/cuda/attention/method.h"
#include "core/error.h"
#include "core/math.h"
#include "ops/attention.h"
#include "ops/delta.h"
#include "ops/linear.h"
#include "ops/routing.h"

namespace shardtune {
namespace {

void check_multiple(const Weight& weight, int64_t multiple, const char* remedy) {
  const PackedLayout& layout = weight.layout;
  // A head and a lone output have their rows padded.
  const bool is_padded = weight.block == kNoBlock || layout.rows == 1;
  if (layout.cols % multiple == 0 && (is_padded || layout.rows % multiple == 0)) return;
  refuse("{} is {} x {}, but the GPU kernels need multiples of {}; set {}", weight.name,
         layout.rows, layout.cols, multiple, remedy);
}

void check_matrices(const Graph& model, bool fp8) {
  for (const Weight& weight : model.weights) {
    if (weight.role == WeightRole::Matrix) check_multiple(weight, 8, "device: cpu");
  }
  for (const Node& node : model.nodes) {
    const auto* linear = node.as<ops::Linear>();
    if (!fp8 || linear == nullptr || !linear->projections().may_use_fp8) continue;
    for (const ops::Projection& part : linear->projections().parts)
      check_multiple(model.weights[part.weight], 16, "fp8: false");
  }
}

void check_delta_heads(const DeltaShape& shape) {
  for (const int64_t size : {shape.key_dim, shape.value_dim}) {
    if (size % 8 == 0 && size <= kWidestDeltaHead) continue;
    refuse(
        "linear attention has heads of {}, but a GPU needs a multiple of 8 up to {}; set device: "
        "cpu",
        size, kWidestDeltaHead);
  }
}

}  // namespace

void check_kernel_limits(const Graph& model, const Target& target, bool fp8) {
  if (target.kind == DeviceKind::Cpu) return;
  check_matrices(model, fp8);
  for (const Node& node : model.nodes) {
    if (node.as<ops::WeighExperts>() != nullptr && model.type(node.outputs[0]).cols == 1)
      refuse("a layer has one expert, but the GPU kernels need a multiple of 8; set device: cpu");
    if (const auto* rule = node.as<ops::DeltaRule>()) check_delta_heads(rule->shape());
  }
  for (const Weight& weight : model.weights) {
    const int64_t width = weight.layout.cols;
    if (weight.role != WeightRole::Gain || (width % 8 == 0 && width <= kWidestGpuNorm)) continue;
    refuse("{} is a norm over {} values, but a GPU needs a multiple of 8 up to {}; set device: cpu",
           weight.name, width, kWidestGpuNorm);
  }
  for (const AttentionShape& shape : attention_shapes(model)) attention_method(target, shape);
}

std::optional<int64_t> passed_cudnn_limit(const Program& program) {
  const Sizing& sizing = program.sizing;
  for (const Node& node : program.graph.nodes) {
    const auto* attention = node.as<ops::Attention>();
    if (attention == nullptr || node.phase != Phase::Backward) continue;
    const ops::AttentionSpec& spec = attention->spec();
    if (attention_method(sizing.target, spec.shape) != AttentionMethod::Cudnn) continue;
    const int64_t width =
        spec.shape.heads * round_up(spec.shape.head_dim, cuda::kCudnnHeadMultiple);
    const int64_t most = (cuda::kMostCudnnElements - 1) / width;
    if (std::max(sizing.limits.count(spec.query_axis), sizing.limits.count(spec.key_axis)) > most)
      return most;
  }
  return std::nullopt;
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
