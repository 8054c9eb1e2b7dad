#pragma once
// What a plan asks of host memory, and the room that there is for it.

#include <cstdint>
#include <string>

namespace shardtune {

// Memory that some ranks draw on together: a machine's, or what a cgroup has left.
struct HostRoom {
  std::string name;
  int64_t free_bytes = 0;
  int ranks = 1;
  bool has_rank_0 = true;
};

// The bytes of some ranks together.
struct HostUse {
  int64_t device = 0;      // where a device's memory is the host's
  int64_t offloaded = 0;   // block inputs and a paged optimizer's state; pinned
  int64_t staging = 0;     // for weights and batches on their way to a GPU; pinned
  int64_t checkpoint = 0;  // rank 0's copies of the one that it writes

  int64_t total() const { return device + offloaded + staging + checkpoint; }
};

std::string describe(const HostUse& use);

}  // namespace shardtune
