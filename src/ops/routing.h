#pragma once
// The ops of a mixture of experts, which all read their layer's routes.

#include "graph/op.h"
#include "ops/scope.h"

namespace shardtune::ops {

class RoutedOp : public Op {
 public:
  explicit RoutedOp(const Routing& routing)
      : experts_(routing.experts), choices_(routing.choices) {}

 protected:
  // Empty for an empty matrix.
  Routes routes_in(const Matrix& integers) const {
    if (!integers) return {};
    const int64_t rows = (integers.rows - experts_ - 1) / Routes::kIntegersPerChoice;
    return {rows / choices_, choices_, experts_, integers.as<int32_t>()};
  }
  Routing sizes() const { return {.experts = experts_, .choices = choices_}; }

 private:
  int64_t experts_;
  int64_t choices_;
};

// Gives each token's weights, or from their gradient that of the logits.
class WeighExperts final : public RoutedOp {
 public:
  enum InputSlot : uint8_t { kLogits, kRoutes, kDWeights };

  WeighExperts(const Routing& routing, Weighing kind) : RoutedOp(routing), kind_(kind) {}
  std::string_view name() const override { return "routing"; }
  bool is_cheap() const override { return true; }
  void run(Context& context) const override;
  void backward(Backward& rule) const override;

 private:
  Weighing kind_;
};

}  // namespace shardtune::ops
