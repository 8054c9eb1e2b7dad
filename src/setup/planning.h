#pragma once
// From options and batch sizes to a plan, and to advice when it does not fit.

#include <functional>
#include <optional>
#include <string>

#include "objectives/programs.h"
#include "setup/cut_choices.h"

namespace shardtune {

// What a command will run. It is asked again, with other options, when a plan does not fit.
struct Work {
  std::optional<Steps> training;
  // Adds the rest to what training needs.
  std::function<Workload(Workload, const Setup&)> widen = [](const Workload& workload,
                                                             const Setup&) { return workload; };
  bool needs_adapter = false;  // a new one, if none is given, even without training
  int checkpoint_copies = 0;   // that rank 0 has yet to find room for
};

inline constexpr int kUsualRanksPerNode = 8;

struct Machine {
  Target target;
  int world_size = 1;
  int ranks_per_node = 1;
  std::optional<int64_t> memory_limit;
  std::vector<HostRoom> host_rooms;
  bool has_unified_memory = false;
};

// The one that world_size and ranks_per_node describe.
Machine imagined_machine(const CommandSettings& command, const Target& target,
                         std::optional<int64_t> memory_limit);

struct PlannedModel {
  BuiltModel built;
  Plan plan;
  Cut cut;  // of training
};

// The fastest cut and plan that fit, or else the smallest. Given a job it is collective, and
// rank 0 alone goes through the training data.
PlannedModel plan_model(const Setup& setup, const Machine& machine, const Work& work,
                        Job* job = nullptr);

// A few lines for the log.
std::string describe(const PlannedModel& planned);

// For a plan that does not fit: its figures, and a change of options that would.
std::string explain_misfit(const Setup& setup, const Machine& machine, const Work& work,
                           const Plan& plan);

}  // namespace shardtune
