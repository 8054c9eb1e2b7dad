#include "ops/columns.h"

#include <numeric>

#include "core/error.h"
#include "graph/differentiate.h"
#include "ops/add.h"
#include "ops/builder.h"

namespace shardtune {
namespace {

// From whole heads to their two halves, or back.
class HalveHeads final : public Op {
 public:
  HalveHeads(int64_t heads, bool is_backward) : heads_(heads), is_backward_(is_backward) {}
  std::string_view name() const override { return "rows"; }
  bool is_cheap() const override { return true; }

  void run(Context& context) const override {
    const Matrix whole = is_backward_ ? context.output(0) : context.input(0);
    const int64_t half = whole.cols / heads_ / 2;
    for (int piece = 0; piece < 2 * heads_; ++piece) {
      const Matrix halves = is_backward_ ? context.input(piece % 2) : context.output(piece % 2);
      const Matrix apart = halves.column_range(piece / 2 * half, half);
      const Matrix together = whole.column_range(piece * half, half);
      context.backend().add(is_backward_ ? apart : together, 1, {},
                            is_backward_ ? together : apart);
    }
  }

  void backward(Backward& rule) const override {
    const Value whole = rule.new_gradient(0);
    rule.emit(std::make_shared<HalveHeads>(heads_, true),
              {rule.output_gradient(0), rule.output_gradient(1)}, {whole});
    rule.give(0, whole);
  }

 private:
  int64_t heads_;
  bool is_backward_;
};

}  // namespace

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

std::pair<Value, Value> Scope::split_heads(Value x, int64_t heads) const {
  Graph& graph = builder_->graph;
  const ValueType half = graph.like(x, width(x) / 2);
  const std::vector<Value> halves = {graph.add_value(half), graph.add_value(half)};
  graph.nodes.push_back({std::make_shared<HalveHeads>(heads, false), {x}, halves, block_});
  return {halves[0], halves[1]};
}

}  // namespace shardtune
