#pragma once
// A head and the kernel that reads its logits, run a chunk of rows at a time.

#include "ops/projection.h"

namespace shardtune {
class Carver;
}

namespace shardtune::ops {

class ChunkedHead {
 public:
  // Every matrix but `logit_bias` has a row for each label. All but `x` are optional, and without
  // `labels` it stops at the logits.
  struct Job {
    Matrix x, dropout_keys, labels, targets;
    Matrix losses, classes, logits, details;
    Matrix logit_bias;  // one row, which is added to each row of logits

    // Each chunk's logits turn into their gradient, and are multiplied back at once.
    bool differentiates = false;
    Matrix row_factors;
    Matrix dx;
    const StepState* state = nullptr;
    float* loss_sum = nullptr;
  };

  // The logits of `trained_rows`, if it has a part, take the place of those tokens' own.
  ChunkedHead(Projections head, Projections trained_rows, LossKind kind, DType dtype,
              float soft_cap, float temperature)
      : head_(std::move(head)),
        trained_rows_(std::move(trained_rows)),
        kind_(kind),
        dtype_(dtype),
        soft_cap_(soft_cap),
        temperature_(temperature) {}

  int64_t classes() const { return head_.out_features(); }
  DType dtype() const { return dtype_; }
  float soft_cap() const { return soft_cap_; }
  std::vector<WeightId> weights() const;
  // The weights that would have a gradient if they were trainable.
  std::vector<WeightId> adapted_weights() const;
  int64_t workspace_bytes(const Sizing& sizing) const;
  void run(Context& context, const Job& job) const;

 private:
  struct Scratch;
  Scratch carve(Carver& carver, Sizing sizing) const;
  void run_chunk(Context& context, const Scratch& scratch, const Job& job) const;
  void swap_trained_logits(Context& context, Matrix all, Matrix trained, const float* bias) const;

  Projections head_;
  Projections trained_rows_;
  LossKind kind_;
  DType dtype_;
  float soft_cap_;
  float temperature_;
};

// The head that a forward node runs on its first input, or null.
const ChunkedHead* head_of(const Node& node);

}  // namespace shardtune::ops
