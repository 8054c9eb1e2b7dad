#pragma once
// From options and batch sizes to a plan, and to advice when it does not fit.

#include <functional>
#include <optional>
#include <string>

#include "objectives/programs.h"
#include "setup/setup.h"

namespace shardtune {

// It is asked again, with smaller batch sizes, when a plan does not fit.
using WorkloadFor = std::function<Workload(const Setup&)>;

// Every example as long as the options allow.
Bucket largest_batch(const Setup& setup, int64_t examples);

struct Machine {
  Target target;
  int world_size = 1;
  int ranks_per_node = 1;
  std::optional<int64_t> memory_limit;
  std::optional<int64_t> host_memory_limit;
};

// The one that world_size and ranks_per_node describe.
Machine imagined_machine(const CommandSettings& command, const Target& target,
                         std::optional<int64_t> memory_limit);

struct PlannedModel {
  BuiltModel built;
  Plan plan;
};

PlannedModel plan_model(const Setup& setup, const Machine& machine, const Workload& workload);

// For a plan that does not fit: its figures, and a change of options that would.
std::string explain_misfit(const Setup& setup, const Machine& machine, const WorkloadFor& workload,
                           const Plan& plan);

}  // namespace shardtune
