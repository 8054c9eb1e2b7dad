#include "ops/columns.h"
#include "ops/linear.h"
#include "ops/passes.h"

namespace shardtune::ops {
namespace {

// The parts after it would start off their vectors.
bool has_lone_output(const Node& node) {
  return node.as<Linear>()->projections().out_features() == 1;
}

bool can_join(const Node& first, const Node& other) {
  const auto* linear = other.as<Linear>();
  return linear != nullptr && other.block == first.block && other.block != kNoBlock &&
         !has_lone_output(first) && !has_lone_output(other) &&
         linear->projections().may_use_fp8 == first.as<Linear>()->projections().may_use_fp8;
}

void emit_joined(Graph& graph, const std::vector<const Node*>& members, bool decoding,
                 std::vector<Node>& nodes) {
  const Value x = members[0]->inputs[Linear::kIn];
  const int block = members[0]->block;
  Projections joined{.may_use_fp8 = members[0]->as<Linear>()->projections().may_use_fp8};
  Value keys;
  std::vector<Value> outputs;
  for (const Node* member : members) {
    joined.parts.push_back(member->as<Linear>()->projections().parts.at(0));
    outputs.push_back(member->outputs[0]);
    if (member->inputs[Linear::kKeys]) keys = member->inputs[Linear::kKeys];
  }

  Value thin;
  if (const int64_t width = joined.thin_width(); width > 0) {
    thin = graph.add_value(Projections::thin_type(graph.type(x), width));
    graph.need_spare_cols(x, width);
    if (!decoding) nodes.push_back({std::make_shared<LoraDown>(joined), {x, keys}, {thin}, block});
  }
  const Value y =
      members.size() == 1 ? outputs[0] : graph.add_value(graph.like(x, joined.out_features()));
  Node product{std::make_shared<Linear>(joined), {x, keys, {}, {}}, {y}, block};
  (decoding ? product.outputs.emplace_back() : product.inputs[Linear::kThin]) = thin;
  nodes.push_back(product);
  if (members.size() > 1) nodes.push_back({std::make_shared<Split>(), {y}, outputs, block});
}

}  // namespace

void join_linears(Graph& graph, bool decoding) {
  const auto readers = graph.readers();
  std::vector<bool> joined(graph.nodes.size());
  std::vector<Node> nodes;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (joined[index]) continue;
    if (node.as<Linear>() == nullptr) {
      nodes.push_back(node);
      continue;
    }
    std::vector<const Node*> members = {&node};
    for (const int other : readers[node.inputs[Linear::kIn].id]) {
      if (other > index && members.size() < kMostParts && can_join(node, graph.nodes[other])) {
        members.push_back(&graph.nodes[other]);
        joined[other] = true;
      }
    }
    emit_joined(graph, members, decoding, nodes);
  }
  graph.nodes = std::move(nodes);
}

}  // namespace shardtune::ops
