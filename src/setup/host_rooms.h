#pragma once
// Which ranks draw on which host memory. Slurm limits a node's part of a job, and of each step,
// so its ranks are counted together; a container may limit each alone.

#include <string>
#include <tuple>
#include <vector>

#include "backend/cpu/host_memory.h"
#include "plan/host_use.h"

namespace shardtune {

// What one rank sees.
struct HostReport {
  std::string host;
  std::vector<cpu::MemoryPool> pools;

  auto fields() { return std::tie(host, pools); }
};

// From every rank's report, in order. A twentieth of each room is left for what no plan counts.
std::vector<HostRoom> host_rooms(const std::vector<HostReport>& reports);

}  // namespace shardtune
