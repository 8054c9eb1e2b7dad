#include "ops/activation.h"

#include "core/error.h"
#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {
namespace ops {

void Activate::run(Context& context) const {
  const std::vector<LinearPart> next = next_.resolve_adapters(context, context.input(kKeys));
  context.backend().activation({kind_, context.input(kX), context.input(kMultiplier),
                                context.output(kOut), next.empty() ? nullptr : next.data(),
                                context.output(kThin), context.fp8_output(kRounded)});
}

void Activate::backward(Backward& rule) const {
  const Value dx = rule.new_gradient(kX);
  const Value d_multiplier = rule.new_gradient(kMultiplier);
  rule.emit(std::make_shared<ActivateBackward>(kind_),
            {rule.input(kX), rule.input(kMultiplier), rule.output_gradient(kOut), {}, {}, {}},
            {dx, d_multiplier, {}});
  rule.give(kX, dx);
  rule.give(kMultiplier, d_multiplier);
}

std::vector<WeightId> ActivateBackward::trains() const {
  std::vector<WeightId> ids = previous_.ids({&Projection::lora_b});
  for (const Projection& part : next_.parts) ids.push_back(part.lora_a);
  return ids;
}

void ActivateBackward::run(Context& context) const {
  const std::vector<LinearPart> previous = previous_.resolve_adapters(context, {});
  const std::vector<LinearPart> next = next_.resolve_adapters(context, context.input(kKeys));
  context.backend().activation_backward(
      {kind_, context.input(kX), context.input(kMultiplier), context.input(kDOut),
       context.output(kDX), context.output(kDMultiplier), next.empty() ? nullptr : next.data(),
       context.input(kDThin), previous, context.input(kPreviousThin),
       context.output(kPreviousDThin), context.fp8_output(kRounded)});
}

}  // namespace ops

Value Scope::activation(Activation kind, Value x, Value multiplier) const {
  Graph& graph = builder_->graph;
  ST_ASSERT(!multiplier || graph.like(multiplier) == graph.like(x));
  const Value out = graph.add_value(graph.like(x));
  graph.nodes.push_back(
      {std::make_shared<ops::Activate>(kind), {x, multiplier, {}}, {out, {}}, block_});
  return out;
}

}  // namespace shardtune
