#include "graph/graph.h"

#include <algorithm>
#include <array>

#include "core/error.h"

namespace shardtune {

void Op::backward(Backward& /*rule*/) const {
  throw std::logic_error(fmt::format("internal error: the op '{}' has no backward rule", name()));
}

Value Graph::add_value(ValueType type) {
  values.push_back(type);
  return {static_cast<int32_t>(values.size()) - 1};
}

Value Graph::add_input(Axis axis, FillIntegers fill, int32_t padding, int64_t rows_per_item,
                       int64_t extra_rows) {
  const Value value = add_value({.axis = axis,
                                 .dtype = DType::I32,
                                 .rows_per_item = rows_per_item,
                                 .extra_rows = extra_rows,
                                 .contiguous = true});
  inputs.push_back({.value = value, .fill_integers = std::move(fill), .padding = padding});
  return value;
}

ValueType Graph::like(Value value, int64_t cols) const {
  const ValueType& other = type(value);
  return {.axis = other.axis,
          .cols = cols > 0 ? cols : other.cols,
          .dtype = dtype,
          .rows_per_item = other.rows_per_item};
}

bool Graph::is_result(Value value) const {
  return std::ranges::any_of(results, [&](const auto& result) { return result.second == value; });
}

void Graph::need_spare_cols(Value value, int64_t cols) {
  ValueType& widened = values.at(value.id);
  widened.spare_cols = std::max(widened.spare_cols, cols);
  // Attention prefers contiguous gradients, but can do without.
  if (cols > 0) widened.contiguous = false;
}

std::vector<int> Graph::producers() const {
  std::vector<int> producer(values.size(), -1);
  for (int index = 0; index < std::ssize(nodes); ++index) {
    for (const Value output : nodes[index].outputs) {
      if (output) producer[output.id] = index;
    }
  }
  return producer;
}

std::vector<std::vector<int>> Graph::readers() const {
  std::vector<std::vector<int>> of_value(values.size());
  for (int index = 0; index < std::ssize(nodes); ++index) {
    for (const Value input : nodes[index].inputs) {
      if (input) of_value[input.id].push_back(index);
    }
    if (nodes[index].unit) of_value[nodes[index].unit.id].push_back(index);
  }
  return of_value;
}

std::string to_string(const Graph& graph) {
  constexpr std::array kPhases = {"forward", "recompute", "backward"};
  std::string text;
  for (const Node& node : graph.nodes) {
    text += fmt::format("{:<9} {:>3} ", kPhases.at(static_cast<size_t>(node.phase)), node.block);
    for (const Value output : node.outputs) {
      if (output) text += fmt::format(" %{}[{}]", output.id, graph.type(output).cols);
    }
    text += fmt::format(" = {}", node.op->name());
    for (const Value input : node.inputs) {
      if (input) text += fmt::format(" %{}", input.id);
    }
    text += '\n';
  }
  return text;
}

}  // namespace shardtune
