// Rotary positions. The backward pass is the opposite rotation.

#include <algorithm>

#include "graph/differentiate.h"
#include "ops/builder.h"

namespace shardtune {
namespace {

class Rotate final : public Op {
 public:
  enum InputSlot : uint8_t { kQ, kK, kPositions, kTables };  // The outputs are kQ and kK too.

  Rotate(Rope rope, WeightId frequencies, bool is_inverse = false)
      : rope_(std::move(rope)), frequencies_(frequencies), is_inverse_(is_inverse) {}
  const Rope& rope() const { return rope_; }
  std::string_view name() const override { return "rope"; }
  std::vector<WeightId> weights() const override { return {frequencies_}; }
  std::vector<int> may_overwrite(int output) const override { return {output}; }

  void run(Context& context) const override {
    RopeArgs args{.head_dim = rope_.head_dim,
                  .magnitude = rope_.magnitude,
                  .unturned = rope_.head_dim - 2 * std::ssize(rope_.frequencies)};
    args.inverse = is_inverse_;
    args.positions = context.input(kPositions).as<int32_t>();
    args.tables = context.input(kTables).as<int32_t>();
    args.frequencies = context.floats(frequencies_);
    args.q = context.input(kQ);
    args.k = context.input(kK);
    args.q_out = context.output(kQ);
    args.k_out = context.output(kK);
    context.backend().rope(args);
  }

  void backward(Backward& rule) const override {
    const Value dq = rule.new_gradient(kQ);
    const Value dk = rule.new_gradient(kK);
    rule.emit(std::make_shared<Rotate>(rope_, frequencies_, true),
              {rule.output_gradient(kQ), dk ? rule.output_gradient(kK) : Value{},
               rule.input(kPositions), rule.input(kTables)},
              {dq, dk});
    rule.give(kQ, dq);
    rule.give(kK, dk);
  }

 private:
  Rope rope_;
  WeightId frequencies_;
  bool is_inverse_;
};

FillIntegers ones_past(int64_t short_length) {
  return [short_length](const MicroBatch& batch, std::span<int32_t> out) {
    const std::vector<int32_t>& offsets = batch.tokens.offsets;
    const std::vector<int32_t>& full = batch.tokens.full_lengths;
    for (size_t s = 0; s + 1 < offsets.size(); ++s) {
      const int32_t count = offsets[s + 1] - offsets[s];
      std::ranges::fill(out.subspan(offsets[s], count),
                        (full.empty() ? count : full[s]) > short_length);
    }
  };
}

}  // namespace

std::map<int, Rope> ropes_of(const Graph& graph) {
  std::map<int, Rope> ropes;
  for (const Node& node : graph.nodes) {
    if (const auto* rotation = node.as<Rotate>()) ropes[node.block] = rotation->rope();
  }
  return ropes;
}

std::pair<Value, Value> Scope::rope(Value q, Value k, Value positions, const Rope& rope) const {
  std::vector<float> frequencies = rope.frequencies;
  frequencies.insert(frequencies.end(), rope.long_frequencies.begin(), rope.long_frequencies.end());
  const WeightId table = builder_->declare_constants(frequencies, block_);
  Graph& graph = builder_->graph;
  if (!rope.long_frequencies.empty() && !builder_->rope_tables) {
    builder_->rope_tables = integer_input(Axis::Tokens, ones_past(rope.short_length));
    if (graph.sharing) graph.sharing->short_length = rope.short_length;
  }

  const Value q_out = graph.add_value(graph.like(q));
  const Value k_out = k ? graph.add_value(graph.like(k)) : Value{};
  graph.nodes.push_back({std::make_shared<Rotate>(rope, table),
                         {q, k, positions, builder_->rope_tables},
                         {q_out, k_out},
                         block_});
  return {q_out, k_out};
}

}  // namespace shardtune
