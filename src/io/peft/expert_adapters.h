#pragma once
// Adapters on experts, as earlier releases of transformers and PEFT saved them.

#include "io/peft/adapter.h"

namespace shardtune {

// Whether a LoRA tensor's module is a layer's fused experts.
bool is_fused_experts(std::string_view module);

// Until transformers 5 each expert had linears of its own. Joins their adapters into those of the
// fused tensors, which compute the same, and amends the config.
void fuse_expert_adapters(PeftAdapter& adapter, const Path& file);

// Before 0.19.1, PEFT took some experts' inputs for their outputs. Their shapes tell, but for a
// lone square tensor, which this refuses.
void refuse_swapped_experts(const PeftAdapter& adapter, const Path& config_file);

}  // namespace shardtune
