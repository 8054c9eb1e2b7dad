#pragma once
// One rank's communicators.

#include <memory>

#include "parallel/communicator.h"
#include "plan/topology.h"

namespace shardtune {

struct Links {
  std::unique_ptr<Communicator> job;
  std::unique_ptr<Communicator> node;  // if the topology has such groups
  std::unique_ptr<Communicator> team;  // likewise
  bool are_simulated = false;
};

// Collective.
Links connect_ranks(const World& world, Backend& backend, const Topology& topology = {});
// This one process plays rank 0, over links of that speed.
Links simulate_ranks(double bytes_per_s, Backend& backend, const Topology& topology);

}  // namespace shardtune
