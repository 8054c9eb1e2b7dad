#include "runtime/engine/links.h"

#include "core/error.h"

namespace shardtune {

Links connect_ranks(const World& world, Backend& backend, const Topology& topology) {
  ST_ASSERT(topology.world_size == world.size());
  Links links{.job = make_communicator(world, Members::Job, backend)};
  if (topology.has_node_groups()) links.node = make_communicator(world, Members::Node, backend);
  if (topology.team_size > 1)
    links.team = make_team_communicator(world, topology.team_size, backend);
  return links;
}

Links simulate_ranks(double bytes_per_s, Backend& backend, const Topology& topology) {
  Links links{.job = make_simulated_communicator(topology.world_size, bytes_per_s, backend),
              .are_simulated = true};
  if (topology.has_node_groups())
    links.node = make_simulated_communicator(topology.ranks_per_node, bytes_per_s, backend);
  if (topology.team_size > 1)
    links.team = make_simulated_communicator(topology.team_size, bytes_per_s, backend);
  return links;
}

}  // namespace shardtune
