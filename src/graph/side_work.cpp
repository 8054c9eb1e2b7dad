#include "graph/side_work.h"

#include "core/error.h"

namespace shardtune {
namespace {

// The executor does the waiting, from the node's ticket.
class Wait final : public Op {
 public:
  explicit Wait(bool only_last) : only_last_(only_last) {}
  std::string_view name() const override { return "wait"; }
  void run(Context& /*context*/) const override {}
  bool only_in_last_micro_batch() const override { return only_last_; }

 private:
  bool only_last_;
};

Node wait_for(const Node& node) {
  Node wait = node;
  wait.op = std::make_shared<Wait>(node.op->only_in_last_micro_batch());
  wait.inputs.insert(wait.inputs.end(), node.outputs.begin(), node.outputs.end());
  wait.outputs.clear();
  return wait;
}

}  // namespace

void insert_side_work(Graph& graph, std::vector<SideWork> work) {
  std::vector<std::vector<Node>> before(graph.nodes.size() + 1);
  for (SideWork& item : work) {
    ST_ASSERT(item.node.op->lane() != Lane::Compute && item.start_before <= item.finish_before);
    item.node.ticket = graph.tickets++;
    before.at(item.start_before).push_back(item.node);
    before.at(item.finish_before).push_back(wait_for(item.node));
  }
  std::vector<Node> nodes;
  for (size_t index = 0; index < before.size(); ++index) {
    for (Node& node : before[index]) nodes.push_back(std::move(node));
    if (index < graph.nodes.size()) nodes.push_back(std::move(graph.nodes[index]));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace shardtune
