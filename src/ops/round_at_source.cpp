// An FP8 product would otherwise read its input once more, only to round it.

#include <algorithm>

#include "graph/differentiate.h"
#include "ops/activation.h"
#include "ops/columns.h"
#include "ops/linear.h"
#include "ops/passes.h"

namespace shardtune::ops {
namespace {

// A node that can write a value in FP8, and the outputs that it then need not write.
struct Source {
  Node* node = nullptr;
  int slot = -1;
  std::vector<Value> replaced;
};

// Where a value is rounded decides its scale. A forward product may run again, in recompute or as a
// reference model's twin, and must then see the same bits.
bool is_alike_in_every_pass(const Node& product, const Source& source) {
  const auto* linear = product.as<Linear>();
  if (linear->is_backward()) return true;
  const bool has_twin = linear->projections().parts.front().has_twin;
  return source.node->block == product.block && (!has_twin || source.replaced.empty());
}

class Rounder {
 public:
  explicit Rounder(Graph& graph)
      : graph_(graph), producers_(graph.producers()), readers_(graph.readers()) {}

  void round_input_of(Node& product) {
    const Value in = product.inputs[Linear::kIn];
    const Source source = source_of(in);
    // A product changes what it is given, so a second one rounds for itself.
    if (source.slot < 0 || source.slot < std::ssize(source.node->outputs)) return;
    if (!is_alike_in_every_pass(product, source)) return;

    ValueType type = graph_.like(in);
    type.dtype = DType::U8;
    type.spare_cols = product.as<Linear>()->projections().thin_width();
    const Value values = graph_.add_value(type);
    const Value scales = graph_.add_value(
        {.axis = type.axis, .rows_per_item = type.rows_per_item, .contiguous = true});
    std::vector<Value>& outputs = source.node->outputs;
    for (const Value value : source.replaced) std::ranges::replace(outputs, value, Value{});
    outputs.resize(source.slot);
    outputs.insert(outputs.end(), {values, scales});
    product.inputs.resize(Linear::kInScales + 1);
    product.inputs[Linear::kIn] = values;
    product.inputs[Linear::kInScales] = scales;
  }

 private:
  Node* producer_of(Value value) const {
    return producers_[value.id] < 0 ? nullptr : &graph_.nodes[producers_[value.id]];
  }
  bool is_read_once(Value value) const {
    return readers_[value.id].size() == 1 && !graph_.is_result(value);
  }

  Source source_of(Value in) const {
    Node* node = producer_of(in);
    if (node == nullptr) return {};
    if (const int slot = node->op->fp8_copy_output(graph_.type(in).cols); slot >= 0)
      return {node, slot};
    if (!is_read_once(in)) return {};
    if (const auto* activation = node->as<Activate>())
      return activation->can_round() ? Source{node, Activate::kRounded, {in}} : Source{};

    const std::vector<Value> gradients =
        node->as<Concat>() != nullptr ? node->inputs : std::vector{in};
    node = producer_of(gradients[0]);
    const auto* backward = node != nullptr ? node->as<ActivateBackward>() : nullptr;
    if (backward == nullptr || !backward->can_round()) return {};
    std::vector<Value> all = {node->outputs[ActivateBackward::kDX]};
    if (const Value other = node->outputs[ActivateBackward::kDMultiplier]) all.push_back(other);
    if (gradients != all || !std::ranges::all_of(all, [&](Value v) { return is_read_once(v); }))
      return {};
    return {node, ActivateBackward::kRounded, all};
  }

  Graph& graph_;
  std::vector<int> producers_;
  std::vector<std::vector<int>> readers_;
};

}  // namespace

void round_at_source(Graph& graph, const Sizing& sizing) {
  if (!sizing.fp8) return;
  Rounder rounder(graph);
  for (Node& node : graph.nodes) {
    const auto* linear = node.as<Linear>();
    if (linear != nullptr && linear->projections().uses_fp8(sizing)) rounder.round_input_of(node);
  }
  prune(graph);
}

}  // namespace shardtune::ops
