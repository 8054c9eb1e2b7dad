#pragma once
// Adds nodes that run on a side lane, beside the compute lane.

#include <vector>

#include "graph/graph.h"

namespace shardtune {

struct SideWork {
  Node node;
  int start_before = 0;  // Indices into the graph's nodes as they are; the count means the end.
  int finish_before = 0;
};

// Inserts each node, and a node that waits for it. The waiting node reads all that the other
// touches, which keeps those buffers alive and unchanged until then. Work that starts at one place
// starts in the order given.
void insert_side_work(Graph& graph, std::vector<SideWork> work);

}  // namespace shardtune
