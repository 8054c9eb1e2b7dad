// The loss that spreads tokens evenly over experts: E * the sum over experts of how often each was
// chosen, times its mean share of the softmax. Both are means over one segment's rows in all
// layers, so how a batch is cut does not matter.

#include <algorithm>

#include "graph/differentiate.h"
#include "ops/add.h"
#include "ops/builder.h"
#include "ops/routing.h"
#include "ops/segment_sum.h"

namespace shardtune {
namespace {

// Only its backward node runs, which adds to the loss too.
class BalanceLoss final : public Op {
 public:
  enum InputSlot : uint8_t { kCounts, kShares, kFactors };

  std::string_view name() const override { return "routing"; }
  bool is_loss() const override { return true; }
  void run(Context& context) const override {
    context.backend().balance_loss({context.input(kCounts), context.input(kShares),
                                    context.input(kFactors).as<float>(), context.step_state(),
                                    context.loss_sum(), context.output(0)});
  }
  void backward(Backward& rule) const override {
    const Value d_shares = rule.new_gradient(kShares);
    rule.emit(std::make_shared<BalanceLoss>(),
              {rule.input(kCounts), rule.input(kShares), rule.input(kFactors)}, {d_shares});
    rule.give(kShares, d_shares);
  }
};

FillFloats balance_factors(int64_t experts, int64_t layers,
                           const std::function<double(int64_t)>& weight) {
  return [=](const MicroBatch& batch, std::span<float> out) {
    const std::vector<int32_t>& offsets = batch.tokens.offsets;
    const auto label_at = [&](int32_t row) {
      return std::ranges::lower_bound(batch.label_rows, row);
    };
    for (size_t s = 0; s + 1 < offsets.size(); ++s) {
      const auto rows = static_cast<double>(layers * std::max(1, offsets[s + 1] - offsets[s]));
      out[s] = static_cast<float>(weight(label_at(offsets[s + 1]) - label_at(offsets[s])) *
                                  static_cast<double>(experts) / (rows * rows));
    }
  };
}

}  // namespace

bool Scope::add_balance_loss(const std::function<double(int64_t labels)>& weight) const {
  const std::vector<Routing>& routings = builder_->routings;
  if (routings.empty()) return false;
  const int64_t experts = routings.front().experts;
  const ValueType by_token{.cols = experts, .contiguous = true};
  const ValueType by_segment{.axis = Axis::Segments, .cols = experts, .contiguous = true};
  const auto sum_over_layers = [&](Weighing kind) {
    Value total;
    for (const Routing& routing : routings) {
      const Value rows = builder_->emit(block_, std::make_shared<ops::WeighExperts>(routing, kind),
                                        {routing.logits, routing.routes, {}}, by_token);
      const Value sums = builder_->emit(block_, std::make_shared<ops::SegmentSum>(),
                                        {rows, {}, tokens().offsets}, by_segment);
      total = total
                  ? builder_->emit(block_, std::make_shared<ops::Add>(), {total, sums}, by_segment)
                  : sums;
    }
    return total;
  };
  const std::vector<Value> inputs = {
      sum_over_layers(Weighing::Counts), sum_over_layers(Weighing::Everything),
      row_scale_input(Axis::Segments, balance_factors(experts, std::ssize(routings), weight))};
  builder_->graph.nodes.push_back({std::make_shared<BalanceLoss>(), inputs, {}, block_});
  return true;
}

}  // namespace shardtune
