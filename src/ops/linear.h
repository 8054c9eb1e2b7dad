#pragma once
// Linear layers with LoRA. The rank-sized products are nodes of their own, so that recompute and
// fusion can treat them apart from the main one. Linear's backward rule covers them all.

#include "ops/projection.h"

namespace shardtune::ops {

class ProjectionOp : public Op {
 public:
  // kIn is x, or dy in the backward pass; likewise kThin. An op takes the slots that it needs.
  enum InputSlot : uint8_t { kIn, kKeys, kThin, kAddend, kUnpacked, kInScales };

  explicit ProjectionOp(Projections projections) : projections_(std::move(projections)) {}
  const Projections& projections() const { return projections_; }

 private:
  Projections projections_;
};

// Output: thin.
class LoraDown final : public ProjectionOp {
 public:
  using ProjectionOp::ProjectionOp;
  std::string_view name() const override { return "lora"; }
  void run(Context& context) const override;
};

// From dy and thin to d_thin. Adds to B's gradient.
class LoraUpBackward final : public ProjectionOp {
 public:
  using ProjectionOp::ProjectionOp;
  std::string_view name() const override { return "lora"; }
  std::vector<WeightId> trains() const override { return projections().ids({&Projection::lora_b}); }
  void run(Context& context) const override;
};

// Adds to A's gradient, from x and d_thin.
class LoraDownBackward final : public ProjectionOp {
 public:
  using ProjectionOp::ProjectionOp;
  std::string_view name() const override { return "lora"; }
  std::vector<WeightId> trains() const override { return projections().ids({&Projection::lora_a}); }
  void run(Context& context) const override;
};

// The product in either direction.
// A model's Linear has no thin input; join_linears() supplies it, or in decoding gives it a
// second output as room to make its own.
class Linear final : public ProjectionOp {
 public:
  explicit Linear(Projections projections, bool is_backward = false)
      : ProjectionOp(std::move(projections)), is_backward_(is_backward) {}
  bool is_backward() const { return is_backward_; }
  std::string_view name() const override { return "linear"; }
  std::vector<WeightId> weights() const override { return projections().all_weights(); }
  int products(const Node& /*node*/) const override { return 1; }
  int addend_input() const override { return kAddend; }
  // In place, cuBLASLt rounds the product before it adds. Twins must give the same bits, and only
  // the reference's addend would always be free.
  std::vector<int> may_overwrite(int /*output*/) const override {
    if (!is_backward_ && projections().parts.front().has_twin) return {};
    return {kAddend};
  }
  int64_t workspace_bytes(const Graph& graph, const Node& node,
                          const Sizing& sizing) const override;
  void run(Context& context) const override;
  void backward(Backward& rule) const override;

 private:
  bool is_backward_;
};

// Makes a Linear's kUnpacked.
class Unpack final : public ProjectionOp {
 public:
  explicit Unpack(const Linear& linear)
      : ProjectionOp(linear.projections()), is_backward_(linear.is_backward()) {}
  std::string_view name() const override { return "unpack"; }
  std::vector<WeightId> weights() const override { return projections().all_weights(); }
  void run(Context& context) const override;

 private:
  bool is_backward_;
};

}  // namespace shardtune::ops
