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

// rope_scaling, or else rope_parameters.
Config rope_settings_of(const Config& config);

// Reads rope_parameters, or rope_theta and rope_scaling.
RopeSettings read_rope(const Config& config, int64_t head_dim, int64_t max_positions,
                       double default_theta = 10000);

// The same for a family that honours partial_rotary_factor.
RopeSettings read_partial_rope(const Config& config, int64_t head_dim);
// Phi's: partial too, with a factor for each frequency, in two sets.
RopeSettings read_long_rope(const Config& config, int64_t head_dim);

inline constexpr const char* kFullLayers = "full_attention";
inline constexpr const char* kSlidingLayers = "sliding_attention";

// For a family whose two kinds of layer have a rope each.
struct LayerRope {
  const char* kind = kFullLayers;   // its entry in rope_parameters
  const char* theta_key = nullptr;  // of the older spelling
  double default_theta = 0;
  bool is_scaled = true;  // by the older spelling's rope_scaling
};

Rope read_rope_of(const Config& config, const LayerRope& layers, int64_t head_dim);

}  // namespace shardtune::models
