#pragma once
// Plain and gated activations. With `next`, each also does the LoRA work of the linear that
// follows, which saves a pass over the widest matrix of a block, and saves keeping it.

#include "ops/projection.h"

namespace shardtune::ops {

// Inputs: x, an optional multiplier, dropout keys. Outputs: out, and thin with `next`.
class Activate final : public Op {
 public:
  explicit Activate(Activation kind, Projections next = {}) : kind_(kind), next_(std::move(next)) {}
  Activation kind() const { return kind_; }

  std::string_view name() const override { return "activation"; }
  bool is_cheap() const override { return next_.parts.empty(); }
  void run(Context& context) const override;
  void backward(Backward& rule) const override;

 private:
  Activation kind_;
  Projections next_;
};

// Inputs: x, multiplier, d_out, dropout keys, d_thin. Outputs: dx, d_multiplier.
class ActivateBackward final : public Op {
 public:
  explicit ActivateBackward(Activation kind, Projections next = {})
      : kind_(kind), next_(std::move(next)) {}

  std::string_view name() const override { return "activation"; }
  std::vector<WeightId> trains() const override { return next_.ids({&Projection::lora_a}); }
  std::vector<int> may_overwrite(int output) const override { return {output}; }
  void run(Context& context) const override;

 private:
  Activation kind_;
  Projections next_;
};

}  // namespace shardtune::ops
