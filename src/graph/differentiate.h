#pragma once
// Reverse-mode differentiation, and the removal of what nothing needs.

#include <memory>
#include <vector>

#include "graph/graph.h"

namespace shardtune {

// What an op's backward rule works with. Indices are those of the forward node.
class Backward {
 public:
  Graph& graph() { return graph_; }
  Value input(int index) const { return node_.inputs.at(index); }
  Value output(int index) const { return node_.outputs.at(index); }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  Value output_gradient(int index) const { return gradients_.at(output(index).id); }
  // Whether anything trainable lies behind an input.
  bool wants(int index) const { return input(index) && depends_on_trainable_.at(input(index).id); }
  bool is_trainable(WeightId id) const {
    return id != kNoWeight && graph_.weights.at(id).trainable;
  }

  // A new value for an input's gradient, or none if the input is absent.
  Value new_gradient(int index);
  // Makes the forward node write an optional output that only the backward pass reads.
  Value keep_output(int index, const ValueType& type);
  void emit(std::shared_ptr<const Op> op, std::vector<Value> inputs, std::vector<Value> outputs);
  // Adds to an input's gradient, if it is wanted.
  void give(int index, Value gradient);

 private:
  friend Graph differentiate(const Graph& forward, std::shared_ptr<const Op> add);
  Backward(Graph& graph, std::shared_ptr<const Op> add);

  Graph& graph_;
  std::shared_ptr<const Op> add_;
  std::vector<bool> depends_on_trainable_;
  std::vector<Value> gradients_;
  Node node_;
  int64_t node_index_ = 0;
};

// Appends the backward pass and prunes. `add` sums two values. Refuses a graph in which a
// trainable weight gets no gradient.
Graph differentiate(const Graph& forward, std::shared_ptr<const Op> add);

// Drops the nodes that lead to no gradient and no result.
void prune(Graph& graph);

}  // namespace shardtune
