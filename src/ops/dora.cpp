// DoRA: a linear with LoRA, whose rows are then brought to trained lengths.

#include "graph/differentiate.h"
#include "ops/builder.h"
#include "ops/linear.h"

namespace shardtune {
namespace {

using ops::Projection;

// Output: the length of each row of the adapted matrix.
class RowNorms final : public ops::ProjectionOp {
 public:
  using ProjectionOp::ProjectionOp;
  std::string_view name() const override { return "dora"; }
  std::vector<WeightId> weights() const override { return projections().all_weights(); }
  bool is_never_recomputed(int /*output*/) const override { return true; }
  void run(Context& context) const override {
    context.backend().row_norms(projections().resolve(context, {}).front(),
                                context.output(0).as<float>());
  }
};

class Rescale final : public Op {
 public:
  enum InputSlot : uint8_t { kIn, kNorms, kY };

  Rescale(WeightId magnitude, WeightId bias, bool is_backward = false)
      : magnitude_(magnitude), bias_(bias), is_backward_(is_backward) {}
  std::string_view name() const override { return "dora"; }
  std::vector<WeightId> weights() const override { return {magnitude_, bias_}; }
  std::vector<WeightId> trains() const override {
    return is_backward_ ? std::vector{magnitude_} : std::vector<WeightId>();
  }
  std::vector<int> may_overwrite(int /*output*/) const override { return {kIn}; }

  void run(Context& context) const override {
    RescaleArgs args{context.floats(magnitude_), context.input(kNorms).as<float>(),
                     context.floats(bias_), context.input(kIn), context.output(0)};
    if (!is_backward_) return context.backend().rescale(args);
    args.y = context.input(kY);
    args.magnitude_grad = context.gradient(magnitude_);
    context.backend().rescale_backward(args);
  }

  void backward(Backward& rule) const override {
    const Value dz = rule.new_gradient(kIn);
    rule.emit(std::make_shared<Rescale>(magnitude_, bias_, true),
              {rule.output_gradient(0), rule.input(kNorms), rule.output(0)}, {dz});
    rule.give(kIn, dz);
  }

 private:
  WeightId magnitude_;
  WeightId bias_;
  bool is_backward_;
};

// It is its own backward pass.
class Drop final : public ops::ProjectionOp {
 public:
  using ProjectionOp::ProjectionOp;
  std::string_view name() const override { return "dora"; }
  bool is_cheap() const override { return true; }

  void run(Context& context) const override {
    const Dropout dropout =
        projections().resolve_adapters(context, context.input(kKeys)).front().adapter.dropout;
    if (!dropout.active())
      return context.backend().add(context.input(kIn), 1, {}, context.output(0));
    context.backend().drop(context.input(kIn), dropout, nullptr, context.output(0));
  }

  void backward(Backward& rule) const override {
    const Value dx = rule.new_gradient(kIn);
    rule.emit(std::make_shared<Drop>(projections()), {rule.output_gradient(0), rule.input(kKeys)},
              {dx});
    rule.give(kIn, dx);
  }
};

}  // namespace

// With dropout, PEFT rescales only the product with what is kept of x, so the rest of x needs a
// product of its own.
Value Scope::decomposed_linear(const ops::Projections& linear, Value x, Value keys) const {
  Graph& graph = builder_->graph;
  const Projection& whole = linear.parts.front();
  const ValueType type = graph.like(x, whole.layout.rows);
  const auto multiply = [&](const Projection& part, Value in) {
    return builder_->emit(
        block_, std::make_shared<ops::Linear>(ops::Projections{{part}, linear.may_use_fp8}),
        {in, {}, {}, {}}, type);
  };
  Projection direction = whole;
  direction.bias = kNoWeight;
  direction.lora_dropout = 0;

  const Value kept =
      keys ? builder_->emit(block_, std::make_shared<Drop>(linear), {x, keys}, graph.like(x)) : x;
  const Value z = multiply(direction, kept);
  const Value norms =
      builder_->emit(block_, std::make_shared<RowNorms>(ops::Projections{{direction}}), {},
                     {.axis = Axis::Fixed, .cols = whole.layout.rows, .contiguous = true});
  const Value y = builder_->emit(block_, std::make_shared<Rescale>(whole.magnitude, whole.bias),
                                 {z, norms}, type);
  if (!keys) return y;
  const Projection frozen{
      .weight = whole.weight, .layout = whole.layout, .has_twin = whole.has_twin};
  return add(y, multiply(frozen, add(x, scale(kept, -1))));
}

}  // namespace shardtune
