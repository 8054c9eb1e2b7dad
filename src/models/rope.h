#pragma once
// Rotary position frequencies, from either spelling of their settings.

#include <cstdint>

#include "models/config.h"
#include "ops/scope.h"

namespace shardtune::models {

struct RopeSettings {
  Rope rope;
  int64_t max_positions = 0;  // max_position_embeddings, or what scaling stretches it to
};

// Reads rope_parameters, or rope_theta and rope_scaling.
RopeSettings read_rope(const Config& config, int64_t head_dim, int64_t max_positions,
                       double default_theta = 10000);

}  // namespace shardtune::models
