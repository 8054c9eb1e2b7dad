#pragma once
// A model on this rank's device, ready to run batches. Every call that does work is collective.

#include <memory>

#include "runtime/engine/engine.h"
#include "runtime/job/job.h"
#include "setup/planning.h"

namespace shardtune {

class Runner {
 public:
  // Plans, refuses a plan that does not fit, and loads the weights and any given adapter.
  // `setup` comes from the collective open_model, and must outlive the runner.
  Runner(Job& job, const Setup& setup, const WorkloadFor& workload);

  Job& job() const { return job_; }
  const World& world() const { return job_.world(); }
  const Setup& setup() const { return setup_; }
  const BuiltModel& built() const { return built_; }
  const Bucket& limits() const { return engine_->plan().request.limits; }
  Backend& backend() const { return *backend_; }
  Engine& engine() const { return *engine_; }

 private:
  Machine describe_machine() const;
  void load_adapter(const PeftAdapter& adapter);

  Job& job_;
  const Setup& setup_;
  std::unique_ptr<Backend> backend_;
  BuiltModel built_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace shardtune
