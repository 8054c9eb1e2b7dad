#pragma once
// Clipping and the update, and the moments that they keep. If the plan splits those, each rank
// updates its part of the parameters from the same summed gradients, and gathers the rest.

#include <cstddef>
#include <functional>

#include "options/options.h"
#include "runtime/engine/engine.h"
#include "setup/moment_layout.h"

namespace shardtune {

class Optimizer {
 public:
  Optimizer(Backend& backend, Engine& engine, const OptimizerSettings& settings, bool captured);
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  // Queues the update, which clears the gradients. A step that is not finite changes nothing else.
  void step() { update_(); }

  // This rank's.
  const MomentLayout& layout() const { return layout_; }
  std::byte* state() { return state_.get(); }

 private:
  MomentLayout layout_;
  Memory state_;
  std::function<void()> update_;
};

}  // namespace shardtune
