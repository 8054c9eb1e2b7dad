#pragma once
// How much more memory this process may use.

#include <cstdint>

#include "core/files.h"

namespace shardtune::cpu {

// The least of what the machine has available and what each enclosing cgroup (version 1 or 2) has
// left. File cache counts as free. /proc and /sys are looked for under `root`.
int64_t available_memory_bytes(const Path& root = "/");

}  // namespace shardtune::cpu
