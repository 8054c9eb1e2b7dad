#pragma once
// How frozen weights are grouped for sharding. A unit is one run of packed bytes: a block's
// weights, or a large matrix outside the blocks. It is cut into equal parts, one for each rank.

#include <cstdint>
#include <vector>

#include "graph/weights.h"

namespace shardtune {

struct Unit {
  std::vector<WeightId> weights;
  int64_t bytes = 0;
  int block = kNoBlock;
  bool sharded = false;

  // The last part may run past `bytes`.
  int64_t part_bytes(int members) const;
  // Room for all the parts, among any number of members up to `world_size`.
  int64_t gathered_bytes(int world_size) const;
};

struct ShardLayout {
  // Unit 0 holds the small weights that belong to no one block, and is never sharded. The rest
  // are in the order of their first use.
  std::vector<Unit> units;
  std::vector<int> unit_of;        // by weight; -1 for a trainable one
  std::vector<int64_t> offset_of;  // by weight, in its unit

  // Keeps the first `resident` units after unit 0 whole on every rank, and shards the others.
  void shard_all_but(int resident);
  int64_t bytes_per_rank(int members) const;
};

// Nothing is sharded yet.
ShardLayout group_into_units(const std::vector<Weight>& weights);

}  // namespace shardtune
