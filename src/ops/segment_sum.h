#pragma once
// Sums of f32 rows over runs of them, and the reverse, which spreads a row over its run.

#include "graph/op.h"

namespace shardtune::ops {

class SegmentSum final : public Op {
 public:
  enum InputSlot : uint8_t { kIn, kWeights, kOffsets };

  explicit SegmentSum(bool spreads = false) : spreads_(spreads) {}
  std::string_view name() const override { return "head and loss"; }
  void run(Context& context) const override;
  void backward(Backward& rule) const override;

 private:
  bool spreads_;
};

}  // namespace shardtune::ops
