#pragma once
// A model on this rank's device, ready to run batches. Every call that does work is collective.

#include <memory>

#include "core/math.h"
#include "models/adapter/parameters.h"
#include "runtime/engine/engine.h"
#include "runtime/job/job.h"
#include "setup/planning.h"

namespace shardtune {

class Runner {
 public:
  // Plans, refuses a plan that does not fit, and loads the weights and any given adapter.
  // `setup` comes from the collective set_up, and must outlive the runner.
  Runner(Job& job, const Setup& setup, const Work& work);

  Job& job() const { return job_; }
  const World& world() const { return job_.world(); }
  const Setup& setup() const { return setup_; }
  const Objective& objective() const { return *setup_.objective; }
  const BuiltModel& built() const { return built_; }
  const Cut& cut() const { return cut_; }
  const Bucket& limits() const { return engine_->plan().request.limits; }
  // Micro-batches are dealt to teams. Without sequence_split, each rank is one.
  int teams() const { return static_cast<int>(ceil_div(world().size(), team_size())); }
  const Share& own_share(const Round& round) const {
    return round.shares[world().rank() / team_size()];
  }
  // All members get a batch's results, and one of them counts those.
  bool leads_team() const { return world().rank() % team_size() == 0; }
  Backend& backend() const { return *backend_; }
  Engine& engine() const { return *engine_; }

  // Gives the weights of that role the tensors of their names.
  void load(std::span<const NamedTensor> tensors, AdapterRole role);

 private:
  int team_size() const { return engine_->plan().request.sequence_split; }
  Links connect() const;
  // After connect(), which takes device memory.
  Machine describe_machine() const;

  Job& job_;
  const Setup& setup_;
  std::unique_ptr<Backend> backend_;
  BuiltModel built_;
  Cut cut_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace shardtune
