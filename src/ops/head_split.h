#pragma once
// How the members of a team divide heads that come in groups, each with one head of keys.

#include <cstdint>
#include <vector>

#include "graph/op.h"

namespace shardtune::ops {

// Every member computes as many heads, so that all run one graph. Where the counts do not divide,
// some heads are therefore computed twice, and only their owner's results count.
struct HeadSplit {
  struct Share {
    int64_t first_head = 0;
    int64_t first_key_head = 0;
    int64_t first_owned = 0;
    int64_t owned = 0;
  };

  int64_t heads = 0;  // of each member
  int64_t key_heads = 0;
  std::vector<Share> shares;  // by member; empty if nothing is split

  // This member's part of an optional weight that has a float for each head.
  const float* own_floats(const Context& context, WeightId id) const;
};

HeadSplit split_heads(int64_t heads, int64_t key_heads, int members);

}  // namespace shardtune::ops
