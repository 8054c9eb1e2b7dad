#pragma once
// A graph in which every buffer has its offset in one arena. Offsets are planned for the largest
// batch; a smaller one uses the first rows of each buffer.

#include <vector>

#include "graph/graph.h"

namespace shardtune {

struct Extent {
  int64_t offset = 0;
  int64_t bytes = 0;
};

struct Placement {
  Extent buffer;  // in the device's arena or the host's, or among the lasting values
  int64_t first_col = 0;
  int64_t stride = 0;
};

struct Program {
  Graph graph;
  Sizing sizing;
  std::vector<Placement> placements;  // by value
  std::vector<Extent> workspaces;     // by node
  int64_t input_bytes = 0;  // Inputs lead the device's arena, so that one copy fills them.
  int64_t device_bytes = 0;
  int64_t host_bytes = 0;
  int64_t lasting_bytes = 0;
  int64_t activation_bytes = 0;  // The most that values with a row for each token hold at once.
};

// Guarantees that buffers which are in use at the same time do not overlap.
Program assign_offsets(Graph graph, const Sizing& sizing);

// Throws unless all side work is waited for, and its memory and the gradients that it sums are left
// alone until then. No run on the CPU would show such a race.
void check_side_work(const Program& program);

}  // namespace shardtune
