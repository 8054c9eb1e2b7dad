#include <algorithm>

#include "ops/activation.h"
#include "ops/add.h"
#include "ops/columns.h"
#include "ops/linear.h"
#include "ops/passes.h"

namespace shardtune::ops {
namespace {

// Marks a node as gone by clearing its op; erase_absorbed() then drops it.
void absorb(Node& node) { node.op.reset(); }

void erase_absorbed(Graph& graph) {
  std::erase_if(graph.nodes, [](const Node& node) { return !node.op; });
}

void fuse_additions(Graph& graph) {
  std::vector<int> producers = graph.producers();
  const auto readers = graph.readers();
  for (Node& sum : graph.nodes) {
    const auto* add = sum.as<Add>();
    if (add == nullptr || add->scale() != 1 || !sum.inputs[Add::kAddend]) continue;
    Value earlier = sum.inputs[Add::kX];
    Value later = sum.inputs[Add::kAddend];
    if (producers[earlier.id] > producers[later.id]) std::swap(earlier, later);
    if (producers[later.id] < 0 || readers[later.id].size() != 1 || graph.is_result(later))
      continue;

    Node& maker = graph.nodes[producers[later.id]];
    const int slot = maker.op->addend_input();
    if (slot < 0 || maker.inputs[slot] || maker.block != sum.block) continue;
    maker.inputs[slot] = earlier;
    maker.outputs[0] = sum.outputs[0];
    producers[sum.outputs[0].id] = producers[later.id];
    absorb(sum);
  }
  erase_absorbed(graph);
}

// Null unless exactly one of the readers is a T.
template <typename T>
Node* only_reader(Graph& graph, const std::vector<int>& readers) {
  const auto is_one = [&](int index) { return graph.nodes[index].as<T>() != nullptr; };
  if (std::ranges::count_if(readers, is_one) != 1) return nullptr;
  return &graph.nodes[*std::ranges::find_if(readers, is_one)];
}

bool is_backward_of(const Node& backward, const Node& activation) {
  return backward.inputs[ActivateBackward::kX] == activation.inputs[Activate::kX] &&
         backward.inputs[ActivateBackward::kMultiplier] == activation.inputs[Activate::kMultiplier];
}

// LoRA's backward pass of the linears whose outputs are just the activation's inputs, one each and
// of a low rank. Null if there is none.
Node* up_backward_after(Graph& graph, const std::vector<std::vector<int>>& readers,
                        const Node& backward) {
  std::vector<Value> gradients = {backward.outputs[ActivateBackward::kDX]};
  if (backward.inputs[ActivateBackward::kMultiplier])
    gradients.push_back(backward.outputs[ActivateBackward::kDMultiplier]);
  Value dy = gradients[0];
  if (dy && gradients.size() > 1) {
    const Node* concat = only_reader<Concat>(graph, readers[dy.id]);
    dy = concat != nullptr && concat->inputs == gradients ? concat->outputs[0] : Value{};
  }
  Node* up = dy ? only_reader<LoraUpBackward>(graph, readers[dy.id]) : nullptr;
  if (up == nullptr || up->block != backward.block) return nullptr;
  const std::vector<Projection>& parts = up->as<LoraUpBackward>()->projections().parts;
  const auto fits = [&](const Projection& part) {
    return thin_width(part.lora_rank) == kThinMultiple &&
           part.layout.rows == graph.type(gradients[0]).cols;
  };
  return parts.size() == gradients.size() && std::ranges::all_of(parts, fits) ? up : nullptr;
}

void fuse_lora_into_activations(Graph& graph) {
  const auto readers = graph.readers();
  for (Node& node : graph.nodes) {
    const auto* activation = node.as<Activate>();
    if (activation == nullptr) continue;
    const std::vector<int>& of_output = readers[node.outputs[Activate::kOut].id];
    Node* down = only_reader<LoraDown>(graph, of_output);
    if (down == nullptr || down->block != node.block) continue;
    const Projections next = down->as<LoraDown>()->projections();
    if (next.parts.size() != 1 || next.thin_width() > kMostFusedRank) continue;

    const Activation kind = activation->kind();
    Node* down_backward = only_reader<LoraDownBackward>(graph, of_output);
    Node* backward = only_reader<ActivateBackward>(graph, readers[node.inputs[Activate::kX].id]);
    if (down_backward != nullptr && backward != nullptr && is_backward_of(*backward, node)) {
      Projections previous;
      if (Node* up = up_backward_after(graph, readers, *backward);
          up != nullptr && next.thin_width() == kThinMultiple) {
        previous = up->as<LoraUpBackward>()->projections();
        backward->inputs[ActivateBackward::kPreviousThin] = up->inputs[LoraUpBackward::kThin];
        backward->outputs[ActivateBackward::kPreviousDThin] = up->outputs[0];
        absorb(*up);
      }
      backward->op = std::make_shared<ActivateBackward>(kind, next, previous);
      backward->inputs[ActivateBackward::kKeys] = down_backward->inputs[LoraDownBackward::kKeys];
      backward->inputs[ActivateBackward::kDThin] = down_backward->inputs[LoraDownBackward::kThin];
      absorb(*down_backward);
    }
    node.op = std::make_shared<Activate>(kind, next);
    node.inputs[Activate::kKeys] = down->inputs[LoraDown::kKeys];
    node.outputs[Activate::kThin] = down->outputs[0];
    absorb(*down);
  }
  erase_absorbed(graph);
}

}  // namespace

void fuse(Graph& graph) {
  fuse_additions(graph);
  fuse_lora_into_activations(graph);
}

}  // namespace shardtune::ops
