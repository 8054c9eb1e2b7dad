#pragma once
// Applies an adapter's settings to a model's modules, by PEFT's rules.

#include <vector>

#include "graph/weights.h"
#include "io/peft/lora_config.h"
#include "models/adapter/targets.h"
#include "models/model.h"

namespace shardtune::models {

// Fills in PEFT's default targets, and what the model and the task decide.
LoraConfig complete(LoraConfig adapter, const ModelFacts& facts, std::string_view peft_task_type);

// Everything but the layout. Refuses LoRA on a module that cannot have it.
Treatment treatment_of(const Module& module, const Targets& targets);

// Refuses a name that matches no module.
void check_names(const LoraConfig& adapter, const std::vector<TreatedModule>& modules);

// Refuses settings that adapt nothing, or that train a part which is always frozen.
void check_outcome(const LoraConfig& adapter, const std::vector<Weight>& weights);

// Replaces "all-linear" with names, and adds a classifier's head to modules_to_save. In a
// multimodal model every name becomes a whole path, since a short one would match in the other
// towers too. So it does beside experts, which PEFT would take a short one to mean.
LoraConfig spelled_out(LoraConfig adapter, const std::vector<TreatedModule>& modules,
                       const ModelFacts& facts);

}  // namespace shardtune::models
