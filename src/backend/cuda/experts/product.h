#pragma once
// The grouped product: each routed row times its own expert's matrices.

#include "backend/cuda/launchers.h"

namespace shardtune::cuda {

// A contiguous matrix for each expert, one after the other, in the activations' type.
struct ExpertMatrices {
  const void* data = nullptr;
  int first_expert = 0;
  int rows = 0;
  int cols = 0;
};

// out = scale * (in * weights + thin * factors + bias), for the routed rows of some experts.
struct GroupedProduct {
  Routes routes;
  int first_expert = 0;
  int end_expert = 0;
  ExpertRows in;
  ExpertMatrices weights;   // optional
  bool transposed = false;  // The weights are [out, in]. With too few rows, out ends in zeros.
  Matrix thin;
  ExpertMatrices factors;       // optional; [lora_rank, out]
  const float* bias = nullptr;  // [experts, out], optional
  float scale = 1;
  Matrix out;
};

// The experts' offsets are read on the device, so the host never waits for them.
void multiply_grouped(Stream stream, const GroupedProduct& product);

}  // namespace shardtune::cuda
