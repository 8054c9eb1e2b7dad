#pragma once
// The sizes of Qwen3.5's layers with a state.

#include "backend/delta_args.h"
#include "models/config.h"

namespace shardtune::models {

struct LinearAttention {
  DeltaShape shape;
  int64_t taps = 0;  // of its convolution
};

LinearAttention read_linear_attention(const Config& config);

}  // namespace shardtune::models
