#pragma once
// How much more memory this process may use.

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "core/files.h"

namespace shardtune::cpu {

struct MemoryPool {
  std::string cgroup;      // its folder, or empty for the machine itself
  int64_t free_bytes = 0;  // File cache counts as free.

  auto fields() { return std::tie(cgroup, free_bytes); }
};

// The machine, and then each enclosing cgroup (version 1 or 2) that has less left than it. /proc
// and /sys are looked for under `root`.
std::vector<MemoryPool> memory_pools(const Path& root = "/");
// The least of those.
int64_t available_memory_bytes(const Path& root = "/");

}  // namespace shardtune::cpu
