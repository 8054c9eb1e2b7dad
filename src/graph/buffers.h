#pragma once
// Decides which values share memory: column ranges of one matrix, and results written in place.

#include <vector>

#include "graph/graph.h"

namespace shardtune {

// A matrix in the arena. It is in use from node `first_use` to node `last_use`, both included.
struct Buffer {
  ValueType type;  // `cols` and `spare_cols` cover all its values.
  int first_use = 0;
  int last_use = 0;
  bool is_input = false;

  int64_t stride() const;
};

struct BufferSlice {
  int buffer = -1;  // -1 for a value that no node touches
  int64_t first_col = 0;
};

struct Buffers {
  std::vector<Buffer> buffers;
  std::vector<BufferSlice> of_value;
};

// Guarantees that no value is overwritten before its last read, and that a value's spare columns
// belong to no other value.
Buffers share_buffers(const Graph& graph);

}  // namespace shardtune
