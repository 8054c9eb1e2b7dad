#pragma once
// Puts a graph's collectives on the side lane, where they run behind the compute. Both passes come
// after recompute, and give every rank the same order.

#include "graph/graph.h"
#include "parallel/shards.h"

namespace shardtune {

// The unit that a node reads, or 0 if it reads none but that one.
int unit_read_by(const Node& node, const ShardLayout& layout);

// Gathers each sharded unit while the one before it is in use. A block is gathered once for its
// forward pass, and once for its recompute and backward pass together.
void insert_gathers(Graph& graph, const ShardLayout& layout, int world_size);

// Sums the gradients over the ranks, in buckets that start as soon as they are final.
void insert_reductions(Graph& graph, const ParameterLayout& parameters);

}  // namespace shardtune
