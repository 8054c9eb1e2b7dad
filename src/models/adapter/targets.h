#pragma once
// Which modules an adapter's settings take in.

#include <string>

#include "io/peft/lora_config.h"
#include "ops/module.h"

namespace shardtune::models {

struct Targets {
  const LoraConfig& adapter;
  // A saved adapter means what it does to PEFT, where only target_parameters reaches experts. In a
  // new one's, so do all-linear and the names that their matrices have on disk.
  bool was_saved = false;

  // Refuses the gate of experts without their up, since the two share an adapter.
  bool include(const Module& module) const;
  // Those whose rows of this module are trained; null if there are none.
  const std::vector<int32_t>* tokens_of(const Module& module) const;
  // What the names of the module's LoRA tensors begin with.
  std::string owner_of(const Module& module) const;
};

// The name of a module's matrix to target_parameters.
std::string parameter_of(const Module& module);
// The paths by which lora_target_modules reaches a module.
std::vector<std::string> paths_of(const Module& module);

bool is_inner_linear(const Module& module);

}  // namespace shardtune::models
