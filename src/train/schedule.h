#pragma once
// The learning rate of each step, as transformers' schedules give it.

#include <cstdint>

#include "options/options.h"

namespace shardtune {

// 0 for a schedule that has none.
int64_t warmup_steps_of(const OptimizerSettings& settings, int64_t total_steps);

// `step` counts from 0, so a warm-up begins at a rate of 0.
double learning_rate_at(const OptimizerSettings& settings, int64_t step, int64_t total_steps);

}  // namespace shardtune
