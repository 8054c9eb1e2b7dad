#include <algorithm>

#include "ops/activation.h"
#include "ops/add.h"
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
    if (add == nullptr || add->scale() != 1 || !sum.inputs[1]) continue;
    Value earlier = sum.inputs[0];
    Value later = sum.inputs[1];
    if (producers[earlier.id] > producers[later.id]) std::swap(earlier, later);
    if (producers[later.id] < 0 || readers[later.id].size() != 1) continue;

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

template <typename T>
Node* reader_of_kind(Graph& graph, const std::vector<int>& readers) {
  const auto found = std::ranges::find_if(
      readers, [&](int index) { return graph.nodes[index].as<T>() != nullptr; });
  return found == readers.end() ? nullptr : &graph.nodes[*found];
}

void fuse_lora_into_activations(Graph& graph) {
  const auto readers = graph.readers();
  for (Node& node : graph.nodes) {
    const auto* activation = node.as<Activate>();
    if (activation == nullptr) continue;
    const std::vector<int>& of_output = readers[node.outputs[0].id];
    Node* down = reader_of_kind<LoraDown>(graph, of_output);
    if (down == nullptr || down->block != node.block) continue;
    // A higher rank would need the activation computed once for each tile of it.
    const Projections next = down->as<LoraDown>()->projections();
    if (next.parts.size() != 1 || next.thin_width() != kThinMultiple) continue;

    const Activation kind = activation->kind();
    Node* down_backward = reader_of_kind<LoraDownBackward>(graph, of_output);
    Node* backward = reader_of_kind<ActivateBackward>(graph, readers[node.inputs[0].id]);
    if (down_backward != nullptr && backward != nullptr) {
      backward->op = std::make_shared<ActivateBackward>(
          kind, down_backward->as<LoraDownBackward>()->projections());
      backward->inputs[3] = down_backward->inputs[1];
      backward->inputs[4] = down_backward->inputs[2];
      absorb(*down_backward);
    }
    node.op = std::make_shared<Activate>(kind, next);
    node.inputs[2] = down->inputs[1];
    node.outputs[1] = down->outputs[0];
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
