#include "ops/routing.h"

#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {
namespace {

class Route final : public ops::RoutedOp {
 public:
  using RoutedOp::RoutedOp;
  std::string_view name() const override { return "routing"; }
  bool is_never_recomputed(int /*output*/) const override { return true; }
  void run(Context& context) const override {
    context.backend().route(context.input(0), routes_in(context.output(0)));
  }
};

class GateExperts final : public ops::RoutedOp {
 public:
  // The backward node has kDOut, and a gradient for each of the first three.
  enum InputSlot : uint8_t { kX, kMultiplier, kWeights, kRoutes, kDOut };

  GateExperts(const Routing& routing, Activation kind, const ClampedGate& clamped, bool is_backward)
      : RoutedOp(routing), kind_(kind), clamped_(clamped), is_backward_(is_backward) {}
  std::string_view name() const override { return "activation"; }
  bool is_cheap() const override { return true; }
  std::vector<int> may_overwrite(int output) const override {
    return is_backward_ && output != kWeights ? std::vector{output} : std::vector<int>{};
  }

  void run(Context& context) const override {
    const GateArgs args{kind_,
                        clamped_,
                        routes_in(context.input(kRoutes)),
                        context.input(kX),
                        context.input(kMultiplier),
                        context.input(kWeights),
                        is_backward_ ? context.input(kDOut) : context.output(0)};
    if (!is_backward_) return context.backend().gate_experts(args);
    context.backend().gate_experts_backward(
        args, {context.output(kX), context.output(kMultiplier), context.output(kWeights)});
  }

  void backward(Backward& rule) const override {
    const std::vector<Value> gradients = {rule.new_gradient(kX), rule.new_gradient(kMultiplier),
                                          rule.new_gradient(kWeights)};
    rule.emit(std::make_shared<GateExperts>(sizes(), kind_, clamped_, true),
              {rule.input(kX), rule.input(kMultiplier), rule.input(kWeights), rule.input(kRoutes),
               rule.output_gradient(0)},
              gradients);
    for (const int slot : {kX, kMultiplier, kWeights}) rule.give(slot, gradients[slot]);
  }

 private:
  Activation kind_;
  ClampedGate clamped_;
  bool is_backward_;
};

}  // namespace

void ops::WeighExperts::run(Context& context) const {
  WeighArgs args{kind_, routes_in(context.input(kRoutes)), context.input(kLogits),
                 context.input(kDWeights)};
  if (args.weights) return context.backend().weigh_experts_backward(args, context.output(0));
  args.weights = context.output(0);
  context.backend().weigh_experts(args);
}

void ops::WeighExperts::backward(Backward& rule) const {
  const Value d_logits = rule.new_gradient(kLogits);
  rule.emit(std::make_shared<WeighExperts>(*this),
            {rule.input(kLogits), rule.input(kRoutes), rule.output_gradient(0)}, {d_logits});
  rule.give(kLogits, d_logits);
}

Routing Scope::route(Value logits, int64_t choices) const {
  Routing routing{.logits = logits, .experts = width(logits), .choices = choices};
  routing.routes = builder_->emit(block_, std::make_shared<Route>(routing), {logits},
                                  {.dtype = DType::I32,
                                   .rows_per_item = Routes::kIntegersPerChoice * choices,
                                   .extra_rows = routing.experts + 1,
                                   .contiguous = true});
  if (!builder_->in_reference) builder_->routings.push_back(routing);
  return routing;
}

Value Scope::expert_weights(const Routing& routing, Weighing kind) const {
  return builder_->emit(block_, std::make_shared<ops::WeighExperts>(routing, kind),
                        {routing.logits, routing.routes, {}}, builder_->graph.like(routing.logits));
}

Value Scope::gate_experts(Activation kind, const ClampedGate& clamped, Value x, Value multiplier,
                          Value weights, const Routing* routing) const {
  const Routing given = routing != nullptr ? *routing : Routing{};
  return builder_->emit(block_, std::make_shared<GateExperts>(given, kind, clamped, false),
                        {x, multiplier, weights, given.routes},
                        builder_->graph.like(x, multiplier ? width(x) : width(x) / 2));
}

}  // namespace shardtune
