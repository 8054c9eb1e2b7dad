#pragma once
// Sums of f32 rows over runs of them.

#include "graph/op.h"

namespace shardtune::ops {

class SegmentSum final : public Op {
 public:
  enum InputSlot : uint8_t { kIn, kWeights, kOffsets };  // kIn is x, or the gradient of the sums

  explicit SegmentSum(bool is_backward = false) : is_backward_(is_backward) {}
  std::string_view name() const override { return "head and loss"; }
  void run(Context& context) const override;
  void backward(Backward& rule) const override;

 private:
  bool is_backward_;
};

}  // namespace shardtune::ops
