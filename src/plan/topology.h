#pragma once
// The groups of ranks that a job connects. They are known before its plan, so that the memory which
// they take can be measured first.

#include "plan/plan.h"

namespace shardtune {

struct Topology {
  int world_size = 1;
  int ranks_per_node = 1;
  Sharding sharding = Sharding::Auto;  // as it was asked for
  int team_size = 1;

  // Whether each node has a group of its own, beside that of the job.
  bool has_node_groups() const;
  int communicators() const;
  // An allowance for what NCCL takes of each GPU. The real figure depends on the links it finds.
  int64_t nccl_bytes(const Target& target) const;
};

Topology topology_of(const PlanRequest& request);

}  // namespace shardtune
