#pragma once
// Trades time for memory in a differentiated graph. Neither pass changes any result.

#include <vector>

#include "graph/graph.h"

namespace shardtune {

// What a block keeps for its backward pass.
enum class Keep : uint8_t {
  Everything,
  Costly,  // Cheap ops run again.
  Input,   // The whole block runs again.
  InputOnHost,
};

// Reruns forward nodes just before the backward nodes that read them. `keep` has one entry a block.
void recompute(Graph& graph, const std::vector<Keep>& keep);

// Moves the input of each InputOnHost block out while the block runs, and back a block ahead of
// its use. Comes after recompute().
void offload(Graph& graph, const std::vector<Keep>& keep);

}  // namespace shardtune
