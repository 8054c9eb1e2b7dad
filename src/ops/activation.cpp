#include "ops/activation.h"

#include "core/error.h"
#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {
namespace ops {

void Activate::run(Context& context) const {
  const std::vector<LinearPart> next = next_.resolve_adapters(context, context.input(2));
  context.backend().activation({kind_, context.input(0), context.input(1), context.output(0),
                                next.empty() ? nullptr : next.data(), context.output(1)});
}

void Activate::backward(Backward& rule) const {
  const Value dx = rule.new_gradient(0);
  const Value d_multiplier = rule.new_gradient(1);
  rule.emit(std::make_shared<ActivateBackward>(kind_),
            {rule.input(0), rule.input(1), rule.output_gradient(0), {}, {}}, {dx, d_multiplier});
  rule.give(0, dx);
  rule.give(1, d_multiplier);
}

void ActivateBackward::run(Context& context) const {
  const std::vector<LinearPart> next = next_.resolve_adapters(context, context.input(3));
  context.backend().activation_backward({kind_, context.input(0), context.input(1),
                                         context.input(2), context.output(0), context.output(1),
                                         next.empty() ? nullptr : next.data(), context.input(4)});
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
