#include "graph/recompute.h"

#include <algorithm>

#include "graph/differentiate.h"

namespace shardtune {
namespace {

class Recomputer {
 public:
  Recomputer(Graph& graph, const std::vector<Keep>& keep)
      : graph_(graph),
        producers_(graph.producers()),
        dropped_(graph.values.size()),
        remade_(graph.values.size()) {
    const auto readers = graph.readers();
    for (const Node& node : graph.nodes) {
      if (node.phase != Phase::Forward || node.block == kNoBlock) continue;
      const Keep kept = keep[node.block];
      if (kept == Keep::Everything || (kept == Keep::Costly && !node.op->is_cheap())) continue;
      const auto is_inside = [&](int reader) { return graph.nodes[reader].block == node.block; };
      for (int slot = 0; slot < std::ssize(node.outputs); ++slot) {
        const Value output = node.outputs[slot];
        if (!output || node.op->is_never_recomputed(slot)) continue;
        // What leaves the block is the next one's input, and stays.
        dropped_[output.id] = std::ranges::all_of(readers[output.id], is_inside);
      }
    }
  }

  std::vector<Node> rewrite() {
    for (Node node : graph_.nodes) {
      if (node.phase == Phase::Backward) {
        for (Value& input : node.inputs) input = available(input);
      }
      nodes_.push_back(std::move(node));
    }
    return std::move(nodes_);
  }

 private:
  // The value itself if it is kept, or else a copy, made now if there is none yet.
  Value available(Value value) {
    if (!value || !dropped_[value.id]) return value;
    if (!remade_[value.id]) {
      Node again = graph_.nodes[producers_[value.id]];
      again.phase = Phase::Recompute;
      for (Value& input : again.inputs) input = available(input);
      for (Value& output : again.outputs) {
        if (output) output = remade_[output.id] = graph_.add_value(graph_.type(output));
      }
      nodes_.push_back(std::move(again));
    }
    return remade_[value.id];
  }

  Graph& graph_;
  std::vector<int> producers_;
  std::vector<bool> dropped_;
  std::vector<Value> remade_;
  std::vector<Node> nodes_;
};

}  // namespace

void recompute(Graph& graph, const std::vector<Keep>& keep) {
  graph.nodes = Recomputer(graph, keep).rewrite();
  prune(graph);
}

}  // namespace shardtune
