#include "ops/delta.h"

#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {
namespace ops {

void Convolve::run(Context& context) const {
  context.backend().convolve({width_, context.floats(taps_),
                              context.input(kPositions).as<int32_t>(), is_backward_,
                              context.input(kX), context.output(0), context.input(kHistory),
                              context.input(kHistoryRows).as<int32_t>()});
}

void Convolve::backward(Backward& rule) const {
  const Value dx = rule.new_gradient(kX);
  rule.emit(std::make_shared<Convolve>(taps_, width_, true),
            {rule.output_gradient(0), rule.input(kPositions), {}, {}}, {dx});
  rule.give(kX, dx);
}

DeltaRule DeltaRule::on(const HeadSplit& split) const {
  DeltaRule part = *this;
  part.shape_.value_heads = split.heads;
  part.shape_.key_heads = split.key_heads;
  part.split_ = split;
  return part;
}

int64_t DeltaRule::workspace_bytes(const Graph& graph, const Node& node,
                                   const Sizing& sizing) const {
  const int64_t rows = graph.type(node.inputs[kQ]).rows(sizing.limits);
  return delta_workspace_bytes(sizing.target, shape_, rows, sizing.limits.segments,
                               static_cast<bool>(node.inputs[kDOut]));
}

void DeltaRule::run(Context& context) const {
  const Matrix offsets = context.input(kOffsets);
  DeltaArgs args{shape_,
                 offsets.rows - 1,
                 offsets.as<int32_t>(),
                 split_.own_floats(context, rate_logs_),
                 split_.own_floats(context, step_biases_),
                 context.input(kQ),
                 context.input(kK),
                 context.input(kV),
                 context.input(kA),
                 context.input(kB),
                 context.input(kDOut),
                 context.workspace()};
  if (args.out) {
    return context.backend().delta_rule_backward(
        args, {context.output(kQ), context.output(kK), context.output(kV), context.output(kA),
               context.output(kB)});
  }
  args.out = context.output(kOut);
  args.states = context.output(kStates).as<float>();
  args.positions = context.input(kPositions).as<int32_t>();
  args.slots = context.input(kSlots).as<int32_t>();
  context.backend().delta_rule(args);
}

void DeltaRule::backward(Backward& rule) const {
  std::vector<Value> inputs;
  std::vector<Value> gradients;
  for (int slot = kQ; slot < kDOut; ++slot) inputs.push_back(rule.input(slot));
  for (int slot = kQ; slot <= kB; ++slot) gradients.push_back(rule.new_gradient(slot));
  inputs.push_back(rule.output_gradient(kOut));
  rule.emit(std::make_shared<DeltaRule>(*this), inputs, gradients);
  for (int slot = kQ; slot <= kB; ++slot) rule.give(slot, gradients[slot]);
}

}  // namespace ops

Value Scope::short_convolution(std::string_view name, Value x, int64_t taps) const {
  const std::string path = path_of(name);
  const int64_t cols = width(x);
  builder_->treat({path, ModuleKind::Convolution, cols, cols});
  // A column's last stored tap is the current token's.
  const auto by_distance = [=](const std::vector<float>& stored) {
    std::vector<float> held(stored.size());
    for (int64_t i = 0; i < taps * cols; ++i)
      held[i] = stored[i % cols * taps + taps - 1 - i / cols];
    return held;
  };
  const WeightId weight = builder_->declare({.name = path + ".weight",
                                             .source = path + ".weight",
                                             .role = WeightRole::Table,
                                             .shape = {cols, 1, taps},
                                             .transform = by_distance,
                                             .layout = {.rows = 1, .cols = taps * cols}},
                                            block_);
  return builder_->emit(block_, std::make_shared<ops::Convolve>(weight, taps),
                        {x, tokens().positions, {}, {}}, builder_->graph.like(x));
}

Value Scope::scale_columns(std::string_view tensor, Value x, int64_t size) const {
  const int64_t cols = width(x);
  Weight weight = vector_weight(path_of(tensor), WeightRole::Table, size, false);
  weight.layout.cols = cols;
  weight.start = [](uint64_t /*key*/, int64_t /*index*/) { return 1.0F; };
  weight.transform = [cols](std::vector<float> factors) {
    factors.resize(cols, factors.front());
    return factors;
  };
  return builder_->emit(block_,
                        std::make_shared<ops::Convolve>(builder_->declare(weight, block_), 1),
                        {x, {}, {}, {}}, builder_->graph.like(x));
}

Value Scope::delta_rule(Value q, Value k, Value v, Value a, Value b,
                        const DeltaShape& shape) const {
  const WeightId rate_logs =
      builder_->declare_floats(path_of("A_log"), {shape.value_heads}, block_);
  const WeightId step_biases =
      builder_->declare_floats(path_of("dt_bias"), {shape.value_heads}, block_);
  Graph& graph = builder_->graph;
  const Sequences rows = tokens();
  const Value out = graph.add_value(graph.like(v));
  graph.nodes.push_back({std::make_shared<ops::DeltaRule>(shape, rate_logs, step_biases),
                         {q, k, v, a, b, rows.offsets, rows.positions, {}, {}},
                         {out, {}},
                         block_});
  return out;
}

}  // namespace shardtune
