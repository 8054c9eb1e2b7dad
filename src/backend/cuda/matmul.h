#pragma once
// Matrix products through cuBLASLt, with f32 sums.

#include <memory>

#include "backend/cuda/launchers.h"

namespace shardtune::cuda {

// out = a * b + bias + addend, all row-major. FP8 factors have the dtype U8.
struct Product {
  Matrix a;
  bool transpose_a = false;
  Matrix b;
  bool transpose_b = false;
  Matrix out;
  Matrix addend;                      // optional; may be out
  const void* bias = nullptr;         // [out.cols], in out's dtype; optional
  const float* row_scales = nullptr;  // FP8: [out.rows]
  const float* col_scales = nullptr;  // FP8: [out.cols]
};

class Multiplier {
 public:
  // Products share the workspace, so they must all go to one stream.
  explicit Multiplier(Workspace workspace);
  ~Multiplier();

  void multiply(Stream stream, const Product& product);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

void unpack_linear(Stream stream, DType dtype, const UnpackArgs& args);
// Kernels::linear and linear_backward.
void linear(Multiplier& multiplier, Stream stream, const LinearArgs& args, bool backward);

}  // namespace shardtune::cuda
