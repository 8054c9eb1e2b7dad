#pragma once
// Cutting a matrix into column ranges and putting it together. The plan makes both free.

#include "graph/op.h"

namespace shardtune::ops {

class Split final : public Op {
 public:
  std::string_view name() const override { return "split"; }
  Aliasing aliasing() const override { return Aliasing::Split; }
  void run(Context& /*context*/) const override {}
  void backward(Backward& rule) const override;
};

class Concat final : public Op {
 public:
  std::string_view name() const override { return "concat"; }
  Aliasing aliasing() const override { return Aliasing::Concat; }
  void run(Context& context) const override;
};

}  // namespace shardtune::ops
