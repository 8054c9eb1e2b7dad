#pragma once
// LoRA's thin products through cuBLASLt. Our own pass reads the wide matrix once for both, but its
// time grows with the rank, and the library's hardly does.

#include "backend/cuda/matmul.h"

namespace shardtune::cuda {

// The methods keep the contracts of their namesakes in backend/kernels.h, at any rank.
class ThinProducts {
 public:
  // `room` takes the rounded copies of factors and thin matrices.
  ThinProducts(Multiplier& multiplier, Workspace room) : multiplier_(multiplier), room_(room) {}

  void lora_down(Stream stream, Matrix x, LinearParts parts, Matrix thin);
  void lora_up_backward(Stream stream, Matrix dy, LinearParts parts, Matrix thin, Matrix d_thin);
  void lora_down_backward(Stream stream, Matrix x, LinearParts parts, Matrix d_thin);

 private:
  bool suits_library(Matrix wide, LinearParts parts) const;
  bool suits_library_for_a(Matrix x, LinearParts parts, Matrix thin) const;

  Multiplier& multiplier_;
  Workspace room_;
};

}  // namespace shardtune::cuda
