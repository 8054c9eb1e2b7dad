#include "ops/columns.h"

#include <numeric>

#include "core/error.h"
#include "graph/differentiate.h"
#include "ops/add.h"
#include "ops/builder.h"

namespace shardtune {

void ops::Split::backward(Backward& rule) const {
  std::vector<Value> gradients;
  for (int index = 0; index < rule.output_count(); ++index) {
    gradients.push_back(rule.output_gradient(index));
    if (gradients.back()) continue;
    // The loss does not read this part, so its gradient is zero.
    gradients.back() = rule.graph().add_value(rule.graph().like(rule.output(index)));
    rule.emit(std::make_shared<Add>(0), {rule.output(index), {}}, {gradients.back()});
  }
  const Value whole = rule.new_gradient(0);
  rule.emit(std::make_shared<Concat>(), gradients, {whole});
  rule.give(0, whole);
}

void ops::Concat::run(Context& context) const {
  const Matrix whole = context.output(0);
  for (int64_t index = 0, first = 0; first < whole.cols; ++index) {
    const Matrix part = context.input(static_cast<int>(index));
    const Matrix place = whole.column_range(first, part.cols);
    if (part.data != place.data) context.backend().add(part, 1, {}, place);
    first += part.cols;
  }
}

std::vector<Value> Scope::split(Value x, const std::vector<int64_t>& widths) const {
  ST_ASSERT(std::reduce(widths.begin(), widths.end()) == width(x));
  Graph& graph = builder_->graph;
  std::vector<Value> parts;
  parts.reserve(widths.size());
  for (const int64_t cols : widths) parts.push_back(graph.add_value(graph.like(x, cols)));
  graph.nodes.push_back({std::make_shared<ops::Split>(), {x}, parts, block_});
  return parts;
}

}  // namespace shardtune
