#include "ops/rows.h"

#include "core/error.h"
#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {

void ops::PickRows::run(Context& context) const {
  context.backend().pick_rows(context.input(kX), context.input(kIndices).as<int32_t>(),
                              context.output(0));
}

void ops::PickRows::backward(Backward& rule) const {
  const Value dx = rule.new_gradient(kX);
  rule.emit(std::make_shared<PlaceRows>(true), {rule.output_gradient(0), rule.input(kIndices)},
            {dx});
  rule.give(kX, dx);
}

void ops::PlaceRows::run(Context& context) const {
  context.backend().place_rows(context.input(kX), context.input(kIndices).as<int32_t>(), clear_,
                               context.output(0));
}

void ops::ScaleRows::run(Context& context) const {
  context.backend().scale_rows(context.input(kX), context.input(kFactors).as<float>(),
                               context.output(0));
}

void ops::ScaleRows::backward(Backward& rule) const {
  const Value dx = rule.new_gradient(kX);
  rule.emit(std::make_shared<ScaleRows>(), {rule.output_gradient(0), rule.input(kFactors)}, {dx});
  rule.give(kX, dx);
}

Value Scope::scale_rows(Value x, Value factors) const {
  return builder_->emit(block_, std::make_shared<ops::ScaleRows>(), {x, factors},
                        builder_->graph.like(x));
}

Value Scope::labelled_rows(Value x) const {
  ST_ASSERT(builder_->graph.type(x).axis == Axis::Tokens);
  const Value rows = builder_->label_rows();
  return builder_->emit(block_, std::make_shared<ops::PickRows>(), {x, rows},
                        builder_->graph.like(rows, width(x)));
}

}  // namespace shardtune
