#pragma once
// The arguments of the kernels for layers with a state. kernel_args.h has the conventions.

#include <cmath>

#include "backend/kernel_args.h"

namespace shardtune {

// For each column on its own: out[t] = the sum over d of taps[d] * x[t - d], within a segment.
struct ConvolveArgs {
  int64_t width = 1;
  const float* taps = nullptr;         // [width, cols]
  const int32_t* positions = nullptr;  // [rows]; a width of 1 needs none
  bool backward = false;               // x[t + d] in place of x[t - d]
  Matrix x;
  Matrix out;
  // In decoding, the rows of earlier calls, and [rows, width]: which of them x[t - d] is, or -1.
  Matrix history;
  const int32_t* history_rows = nullptr;

  // Where the term of tap d lies; an empty matrix if there is none.
  struct Source {
    const Matrix* matrix = nullptr;
    int64_t row = 0;
  };
  ST_HOST_DEVICE Source source(int64_t row, int64_t d) const {
    if (d == 0) return {&x, row};
    if (backward) return {row + d < x.rows && positions[row + d] >= d ? &x : nullptr, row + d};
    if (history_rows != nullptr && history_rows[row * width + d] >= 0)
      return {&history, history_rows[row * width + d]};
    return {positions[row] >= d ? &x : nullptr, row - d};
  }
};

struct DeltaShape {
  int64_t key_heads = 0;
  int64_t value_heads = 0;  // a multiple of key_heads
  int64_t key_dim = 0;
  int64_t value_dim = 0;

  ST_HOST_DEVICE int64_t group() const { return value_heads / key_heads; }
  ST_HOST_DEVICE int64_t head_state() const { return key_dim * value_dim; }
};

// The largest head that a GPU's tensor-core kernels take.
inline constexpr int64_t kWidestDeltaHead = 128;

// The gated delta rule. A value head's state S starts as zeros in each segment. For each token,
//   beta = sigmoid(b),  g = -exp(rate_logs) * softplus(a + step_biases)
//   S = e^g * S;  S += beta * k * (v - S^T k)^T;  out = S^T q
struct DeltaArgs {
  DeltaShape shape;
  int64_t segments = 0;
  const int32_t* offsets = nullptr;    // [segments + 1]
  const float* rate_logs = nullptr;    // [value heads]
  const float* step_biases = nullptr;  // [value heads]
  Matrix q, k, v;
  Matrix a, b;  // [rows, value heads]
  Matrix out;   // or its gradient. Rows past the last segment become zero, as do their gradients.
  Workspace workspace;
  // In decoding, [slots, value heads, value_dim, key_dim]. A segment that starts past position 0
  // goes on from the state in its slot, and each leaves its last one there.
  float* states = nullptr;
  const int32_t* positions = nullptr;
  const int32_t* slots = nullptr;  // [segments]
};

struct DeltaGrads {
  Matrix dq, dk, dv, da, db;
};

// One token's gates, in one head.
struct DeltaGates {
  float beta;
  float g;
  float g_by_a;

  ST_HOST_DEVICE DeltaGates(const DeltaArgs& args, int64_t head, float a, float b) {
    const float step = a + args.step_biases[head];
    const float rate = -expf(args.rate_logs[head]);
    beta = 1 / (1 + expf(-b));
    g = rate * (step > 20 ? step : log1pf(expf(step)));
    g_by_a = rate / (1 + expf(-step));
  }
};

}  // namespace shardtune
