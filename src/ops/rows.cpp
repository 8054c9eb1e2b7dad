#include "ops/rows.h"

#include "core/error.h"
#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {
namespace {

// out[i] is the sum of the rows of x whose index is i, taken in f32.
class SumRows final : public Op {
 public:
  enum InputSlot : uint8_t { kX, kIndices };

  std::string_view name() const override { return "rows"; }
  int64_t workspace_bytes(const Graph& graph, const Node& node,
                          const Sizing& sizing) const override {
    const ValueType& out = graph.type(node.outputs[0]);
    return out.rows(sizing.limits) * out.cols * size_of(DType::F32);
  }
  void run(Context& context) const override {
    Backend& backend = context.backend();
    const Matrix out = context.output(0);
    const Matrix sums{context.workspace().data, DType::F32, out.rows, out.cols, out.cols};
    backend.fill(sums.data, 0, out.rows * out.cols * size_of(DType::F32));
    backend.embed_backward(context.input(kIndices).as<int32_t>(), nullptr, -1, context.input(kX),
                           sums.as<float>());
    backend.add(sums, 1, {}, out);
  }
};

}  // namespace

void ops::PickRows::run(Context& context) const {
  context.backend().pick_rows(context.input(kX), context.input(kIndices).as<int32_t>(),
                              context.output(0));
}

void ops::PickRows::backward(Backward& rule) const {
  const Value dx = rule.new_gradient(kX);
  const std::vector<Value> inputs = {rule.output_gradient(0), rule.input(kIndices)};
  if (indices_ == Indices::Distinct) {
    rule.emit(std::make_shared<PlaceRows>(true), inputs, {dx});
  } else {
    rule.emit(std::make_shared<SumRows>(), inputs, {dx});
  }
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
