#pragma once
// The weights of linear layers, as the ops that multiply by them hold them.

#include <vector>

#include "graph/op.h"

namespace shardtune::ops {

struct Projection {
  WeightId weight = kNoWeight;
  WeightId bias = kNoWeight;
  WeightId lora_a = kNoWeight;
  WeightId lora_b = kNoWeight;
  PackedLayout layout;
  bool trained_whole = false;
  bool has_twin = false;  // It runs in a reference model's pass and in the policy's.
  int64_t lora_rank = 0;
  float lora_scale = 0;
  float lora_dropout = 0;
  uint32_t dropout_key = 0;
  // The product itself reads none of these.
  WeightId magnitude = kNoWeight;
  WeightId token_rows = kNoWeight;
  WeightId token_ids = kNoWeight;
};

// Linears that share an input, and run as one product.
struct Projections {
  std::vector<Projection> parts;
  bool may_use_fp8 = false;

  int64_t out_features() const;
  int64_t thin_width() const;
  // The given weights of every part, where it has them.
  std::vector<WeightId> ids(std::initializer_list<WeightId Projection::*> fields) const;
  std::vector<WeightId> all_weights() const;
  // The matrices and biases that are trained whole.
  std::vector<WeightId> trained_whole() const;

  // The type of the adapters' rank-sized activations, for the rows of `rows`.
  static ValueType thin_type(ValueType rows, int64_t width);
  bool uses_fp8(const Sizing& sizing) const { return may_use_fp8 && sizing.fp8; }
  LinearShape shape(int64_t rows, const Sizing& sizing) const;
  int64_t workspace_bytes(int64_t rows, const Sizing& sizing, bool backward) const;

  std::vector<LinearPart> resolve(const Context& context, Matrix dropout_keys) const;
  // The same without the frozen weights, which may not be gathered when only adapters are read.
  std::vector<LinearPart> resolve_adapters(const Context& context, Matrix dropout_keys) const;
  // Adds to the gradients of the parts that are trained whole.
  void backward_whole(Context& context, Matrix x, Matrix dy) const;
};

}  // namespace shardtune::ops
