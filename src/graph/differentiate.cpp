#include "graph/differentiate.h"

#include <algorithm>

#include "core/error.h"

namespace shardtune {
namespace {

void check_every_weight_is_trained(const Graph& graph) {
  std::vector<bool> trained(graph.weights.size());
  for (const Node& node : graph.nodes) {
    for (const WeightId id : node.op->trains()) {
      if (id != kNoWeight) trained[id] = true;
    }
  }
  for (size_t id = 0; id < trained.size(); ++id) {
    if (graph.weights[id].trainable && !trained[id]) {
      refuse(
          "{} would get no gradient, so it cannot be trained; leave it out of lora_target_modules "
          "and modules_to_save",
          graph.weights[id].name);
    }
  }
}

}  // namespace

Backward::Backward(Graph& graph, std::shared_ptr<const Op> add)
    : graph_(graph),
      add_(std::move(add)),
      depends_on_trainable_(graph.values.size()),
      gradients_(graph.values.size()) {
  for (const Node& node : graph.nodes) {
    node_ = node;
    bool depends =
        std::ranges::any_of(node.op->weights(), [&](WeightId id) { return is_trainable(id); });
    for (int index = 0; index < std::ssize(node.inputs); ++index) depends = depends || wants(index);
    for (const Value output : node.outputs) {
      if (output) depends_on_trainable_[output.id] = depends;
    }
  }
}

Value Backward::new_gradient(int index) {
  if (!input(index)) return {};
  const ValueType type = graph_.type(input(index));
  return graph_.add_value(type.contiguous ? type : graph_.like(input(index)));
}

Value Backward::keep_output(int index, const ValueType& type) {
  return graph_.nodes[node_index_].outputs.at(index) = graph_.add_value(type);
}

void Backward::emit(std::shared_ptr<const Op> op, std::vector<Value> inputs,
                    std::vector<Value> outputs) {
  graph_.nodes.push_back(
      {std::move(op), std::move(inputs), std::move(outputs), node_.block, Phase::Backward});
  graph_.nodes.back().is_repeated = node_.is_repeated;
}

void Backward::give(int index, Value gradient) {
  if (!wants(index)) return;
  Value& total = gradients_[input(index).id];
  if (total) {
    const Value sum = new_gradient(index);
    emit(add_, {total, gradient}, {sum});
    gradient = sum;
  }
  total = gradient;
}

Graph differentiate(const Graph& forward, std::shared_ptr<const Op> add) {
  Graph graph = forward;
  Backward rule(graph, std::move(add));
  const auto has_gradient = [&](Value value) { return value && rule.gradients_[value.id]; };
  for (auto index = std::ssize(forward.nodes) - 1; index >= 0; --index) {
    const Node& node = forward.nodes[index];
    if (!node.op->is_loss() && std::ranges::none_of(node.outputs, has_gradient)) continue;
    rule.node_ = node;
    rule.node_index_ = index;
    node.op->backward(rule);
  }
  prune(graph);
  check_every_weight_is_trained(graph);
  return graph;
}

void prune(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  const auto need = [&](Value value) {
    if (value) needed[value.id] = true;
  };
  for (const auto& [name, value] : graph.results) need(value);

  std::vector<Node> kept;
  for (auto index = std::ssize(graph.nodes) - 1; index >= 0; --index) {
    Node& node = graph.nodes[index];
    const bool has_effect =
        !node.op->trains().empty() || (node.op->is_loss() && node.phase == Phase::Backward);
    if (!has_effect &&
        std::ranges::none_of(node.outputs, [&](Value v) { return v && needed[v.id]; }))
      continue;
    std::ranges::for_each(node.inputs, need);
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
}

}  // namespace shardtune
