#pragma once
// Plain and gated activations. With `next`, each also does the LoRA work of the linear that
// follows, which saves a pass over the widest matrix of a block, and saves keeping it. With
// `previous`, the backward pass does the same for the linears that came before.

#include "ops/projection.h"

namespace shardtune::ops {

class Activate final : public Op {
 public:
  enum InputSlot : uint8_t { kX, kMultiplier, kKeys };
  enum OutputSlot : uint8_t { kOut, kThin, kRounded };

  explicit Activate(Activation kind, Projections next = {}) : kind_(kind), next_(std::move(next)) {}
  Activation kind() const { return kind_; }
  // Whether kRounded can take the place of kOut.
  bool can_round() const { return next_.thin_width() == kThinMultiple; }

  std::string_view name() const override { return "activation"; }
  bool is_cheap() const override { return next_.parts.empty(); }
  // It is mostly all that the backward pass needs of this op.
  bool is_never_recomputed(int output) const override { return output == kThin; }
  void run(Context& context) const override;
  void backward(Backward& rule) const override;

 private:
  Activation kind_;
  Projections next_;
};

class ActivateBackward final : public Op {
 public:
  enum InputSlot : uint8_t { kX, kMultiplier, kDOut, kKeys, kDThin, kPreviousThin };
  enum OutputSlot : uint8_t { kDX, kDMultiplier, kPreviousDThin, kRounded };

  explicit ActivateBackward(Activation kind, Projections next = {}, Projections previous = {})
      : kind_(kind), next_(std::move(next)), previous_(std::move(previous)) {}
  // Whether kRounded can take the place of kDX and kDMultiplier.
  bool can_round() const { return !previous_.parts.empty(); }

  std::string_view name() const override { return "activation"; }
  std::vector<WeightId> trains() const override;
  std::vector<int> may_overwrite(int output) const override {
    return output >= kPreviousDThin ? std::vector<int>() : std::vector{output};
  }
  void run(Context& context) const override;

 private:
  Activation kind_;
  Projections next_;
  Projections previous_;
};

}  // namespace shardtune::ops
