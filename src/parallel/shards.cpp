#include "parallel/shards.h"

#include <map>

namespace shardtune {

int64_t Unit::part_bytes(int members) const {
  return round_up(ceil_div(bytes, members), kSectionAlignment);
}

int64_t Unit::gathered_bytes(int world_size) const {
  return bytes + world_size * kSectionAlignment;
}

void ShardLayout::shard_all_but(int resident) {
  for (int index = 0; index < std::ssize(units); ++index) units[index].sharded = index > resident;
}

int64_t ShardLayout::bytes_per_rank(int members) const {
  int64_t total = 0;
  for (const Unit& unit : units) total += unit.sharded ? unit.part_bytes(members) : unit.bytes;
  return total;
}

ShardLayout group_into_units(const std::vector<Weight>& weights) {
  ShardLayout layout{std::vector<Unit>(1), std::vector<int>(weights.size(), -1),
                     std::vector<int64_t>(weights.size())};
  std::map<int, int> unit_of_block;
  for (WeightId id = 0; id < std::ssize(weights); ++id) {
    const Weight& weight = weights[id];
    if (weight.trainable) continue;
    const int next = static_cast<int>(layout.units.size());
    int index = 0;
    if (weight.block != kNoBlock) {
      index = unit_of_block.emplace(weight.block, next).first->second;
    } else if (!weight.transform && !weight.of_reference &&
               (weight.role == WeightRole::Matrix || weight.role == WeightRole::Table)) {
      index = next;
    }
    if (index == next) layout.units.push_back({.block = weight.block});

    Unit& unit = layout.units[index];
    unit.weights.push_back(id);
    layout.unit_of[id] = index;
    layout.offset_of[id] = unit.bytes;
    unit.bytes += packed_bytes(weight.layout);
  }
  return layout;
}

}  // namespace shardtune
