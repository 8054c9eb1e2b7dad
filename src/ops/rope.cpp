// Rotary positions. The backward pass is the opposite rotation.

#include "core/error.h"
#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {
namespace {

class Rotate final : public Op {
 public:
  enum InputSlot : uint8_t { kQ, kK, kPositions };  // The outputs are kQ and kK too.

  Rotate(const RopeArgs& settings, WeightId frequencies)
      : settings_(settings), frequencies_(frequencies) {}
  std::string_view name() const override { return "rope"; }
  std::vector<WeightId> weights() const override { return {frequencies_}; }
  std::vector<int> may_overwrite(int output) const override { return {output}; }

  void run(Context& context) const override {
    RopeArgs args = settings_;
    args.positions = context.input(kPositions).as<int32_t>();
    args.frequencies = context.floats(frequencies_);
    args.q = context.input(kQ);
    args.k = context.input(kK);
    args.q_out = context.output(kQ);
    args.k_out = context.output(kK);
    context.backend().rope(args);
  }

  void backward(Backward& rule) const override {
    RopeArgs inverse = settings_;
    inverse.inverse = true;
    const Value dq = rule.new_gradient(kQ);
    const Value dk = rule.new_gradient(kK);
    rule.emit(std::make_shared<Rotate>(inverse, frequencies_),
              {rule.output_gradient(kQ), rule.output_gradient(kK), rule.input(kPositions)},
              {dq, dk});
    rule.give(kQ, dq);
    rule.give(kK, dk);
  }

 private:
  RopeArgs settings_;
  WeightId frequencies_;
};

}  // namespace

std::pair<Value, Value> Scope::rope(Value q, Value k, Value positions, const Rope& rope) const {
  ST_ASSERT(std::ssize(rope.frequencies) * 2 == rope.head_dim);
  const WeightId table = builder_->declare_constants(rope.frequencies, block_);

  Graph& graph = builder_->graph;
  const Value q_out = graph.add_value(graph.like(q));
  const Value k_out = graph.add_value(graph.like(k));
  const RopeArgs settings{.head_dim = rope.head_dim, .magnitude = rope.magnitude};
  graph.nodes.push_back(
      {std::make_shared<Rotate>(settings, table), {q, k, positions}, {q_out, k_out}, block_});
  return {q_out, k_out};
}

}  // namespace shardtune
