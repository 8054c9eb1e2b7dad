#pragma once
// Results that ranks compute for their own examples, brought together in the dataset's order.

#include <cstdint>
#include <map>
#include <vector>

#include "parallel/world.h"

namespace shardtune {

// Collective. `own` is by example.
template <typename T>
std::vector<T> gather_by_example(const World& world, const std::map<int64_t, T>& own,
                                 int64_t examples) {
  std::vector<T> all(examples);
  for (std::map<int64_t, T>& of_rank : world.all_gather(own)) {
    for (auto& [example, result] : of_rank) all[example] = std::move(result);
  }
  return all;
}

}  // namespace shardtune
