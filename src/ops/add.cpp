#include "ops/add.h"

#include "core/error.h"
#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {

void ops::Add::run(Context& context) const {
  context.backend().add(context.input(kX), scale_, context.input(kAddend), context.output(0));
}

void ops::Add::backward(Backward& rule) const {
  const Value dy = rule.output_gradient(0);
  Value dx = dy;
  if (scale_ != 1) {
    dx = rule.new_gradient(kX);
    rule.emit(std::make_shared<Add>(scale_), {dy, {}}, {dx});
  }
  rule.give(kX, dx);
  rule.give(kAddend, dy);
}

Value Scope::add(Value a, Value b) const {
  const ValueType type = builder_->graph.like(a);
  ST_ASSERT(type == builder_->graph.like(b));
  return builder_->emit(block_, std::make_shared<ops::Add>(), {a, b}, type);
}

Value Scope::scale(Value x, float factor) const {
  if (factor == 1) return x;
  return builder_->emit(block_, std::make_shared<ops::Add>(factor), {x, {}},
                        builder_->graph.like(x));
}

}  // namespace shardtune
