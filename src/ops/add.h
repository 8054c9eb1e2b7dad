#pragma once
// Inputs: x, and an optional addend. Output: scale * x + addend.

#include "graph/op.h"

namespace shardtune::ops {

class Add final : public Op {
 public:
  explicit Add(float scale = 1) : scale_(scale) {}
  float scale() const { return scale_; }

  std::string_view name() const override { return "add"; }
  void run(Context& context) const override;
  void backward(Backward& rule) const override;
  std::vector<int> may_overwrite(int /*output*/) const override { return {0, 1}; }

 private:
  float scale_;
};

}  // namespace shardtune::ops
