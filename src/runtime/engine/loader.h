#pragma once
// Fills a rank's weights. Stored values stream through a little pinned memory and are packed on
// the device, so the host never holds the model.

#include "runtime/engine/engine.h"
#include "runtime/engine/weight_memory.h"

namespace shardtune {

// Collective. Ranks take turns: each packs a whole sharded unit, then scatters its parts. Packing
// by parts would make double quantization, which subtracts a tensor's mean, depend on their number.
void load_weights(Backend& backend, const std::vector<Weight>& weights, WeightMemory& memory,
                  Workspace arena, const EngineOptions& options);

}  // namespace shardtune
