#pragma once
// The trials of experts and of layers with a state, and the sizes that all trials have.

#include "backend/check/trial.h"

namespace shardtune::trials {

inline constexpr int64_t kRows = 70;
inline constexpr int64_t kWidth = 256;
inline constexpr int64_t kLoraRank = kThinMultiple;

inline Matrix zeros(Trial& trial, int64_t rows, int64_t cols) {
  return trial.floats(rows, cols, 0);
}

void run_experts(Trial& trial);
void run_delta_rule(Trial& trial);

}  // namespace shardtune::trials
