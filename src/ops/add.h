#pragma once
// scale * x + an optional addend.

#include "graph/op.h"

namespace shardtune::ops {

class Add final : public Op {
 public:
  enum InputSlot : uint8_t { kX, kAddend };

  explicit Add(float scale = 1) : scale_(scale) {}
  float scale() const { return scale_; }

  std::string_view name() const override { return "add"; }
  void run(Context& context) const override;
  void backward(Backward& rule) const override;
  std::vector<int> may_overwrite(int /*output*/) const override { return {kX, kAddend}; }

 private:
  float scale_;
};

}  // namespace shardtune::ops
