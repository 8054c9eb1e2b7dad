// Spends memory on unpacked weights. Unpacking takes as long for a few tokens as for many, and a
// card at its power limit gains nothing by doing it beside other work.

#include <algorithm>
#include <map>
#include <tuple>

#include "ops/linear.h"
#include "ops/passes.h"

namespace shardtune::ops {
namespace {

// Products with the same key can share one unpacked matrix.
using Key = std::tuple<std::vector<WeightId>, int64_t, bool>;

bool never_changes(const Graph& graph, const std::vector<WeightId>& weights) {
  return std::ranges::none_of(weights, [&](WeightId id) {
    return graph.weights[id].trainable || graph.weights[id].of_reference;
  });
}

}  // namespace

void keep_unpacked(Graph& graph, const Sizing& sizing, int lasting_blocks, bool from_recompute) {
  std::map<Key, Value> kept;
  std::vector<Node> nodes;
  const auto give_matrix = [&](Node& node, const Linear& linear) {
    const LinearShape shape = linear.projections().shape(0, sizing);
    const std::vector<WeightId> weights = linear.projections().ids({&Projection::weight});
    if ((shape.ready_to_multiply && !shape.fp8) || !never_changes(graph, weights)) return;
    const bool lasts = node.block < lasting_blocks;
    const bool is_handed_on = from_recompute && node.phase == Phase::Recompute && !shape.fp8;
    Value& unpacked = kept[{weights, shape.thin_width, shape.fp8 && linear.is_backward()}];
    if (!unpacked && (lasts || is_handed_on)) {
      unpacked = graph.add_value(
          {.axis = Axis::Fixed,
           .cols = unpacked_linear_bytes(sizing.target, shape, linear.is_backward()),
           .dtype = DType::U8,
           .contiguous = true,
           .is_lasting = lasts});
      nodes.push_back({.op = std::make_shared<Unpack>(linear),
                       .outputs = {unpacked},
                       .block = node.block,
                       .phase = node.phase,
                       .sets_up = lasts});
    }
    if (!unpacked) return;
    node.inputs.resize(Linear::kInScales + 1);
    node.inputs[Linear::kUnpacked] = unpacked;
  };
  for (Node& node : graph.nodes) {
    const auto* linear = node.as<Linear>();
    if (linear != nullptr && node.block != kNoBlock) give_matrix(node, *linear);
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace shardtune::ops
