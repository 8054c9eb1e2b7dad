#include "plan/topology.h"

#include "core/math.h"

namespace shardtune {
namespace {

// NCCL keeps 12 MiB for each connection of each channel, and a channel has a ring's and a tree's.
// Its shared network buffer and its kernels come on top: 688 MB on four A100s. An NVSwitch's
// multicast adds 256 MiB on Hopper. Blackwell has more channels, and doubles both buffers.
int64_t bytes_per_communicator(const Target& target) {
  const int generation = target.compute_capability / 10;
  return generation == 10 ? 2 * kGiB : generation == 9 ? kGiB + 256 * kMiB : kGiB;
}

}  // namespace

bool Topology::has_node_groups() const {
  return ranks_per_node < world_size &&
         (sharding == Sharding::Node || (sharding == Sharding::Auto && ranks_per_node > 1));
}

int Topology::communicators() const {
  return (world_size > 1 ? 1 : 0) + (has_node_groups() ? 1 : 0) + (team_size > 1 ? 1 : 0);
}

int64_t Topology::nccl_bytes(const Target& target) const {
  return target.kind == DeviceKind::Cuda ? communicators() * bytes_per_communicator(target) : 0;
}

Topology topology_of(const PlanRequest& request) {
  return {request.world_size, request.ranks_per_node, request.sharding, request.sequence_split};
}

}  // namespace shardtune
