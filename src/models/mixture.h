#pragma once
// A feed-forward layer of experts, and how configs and folders describe one.

#include <array>
#include <string>

#include "models/config.h"
#include "ops/scope.h"

namespace shardtune::models {

// Names are within the layer's block.
struct Mixture {
  int64_t experts = 0;
  int64_t choices = 0;
  int64_t width = 0;
  Weighing weighing = Weighing::AmongChosen;
  Activation activation = Activation::Silu;
  ClampedGate clamped;

  std::string router;
  LinearOptions router_options{.quantizable = false, .is_router = true, .is_parameter = true};
  std::string module;
  StoredExperts gate_up;
  StoredExperts down;

  Routing route(Scope layer, Value x) const;
  // The sum of each token's experts, by `weights`.
  Value mix(Scope layer, Value x, const Routing& routing, Value weights) const;
  Value operator()(Scope layer, Value x) const;
};

struct MixtureKeys {
  const char* experts = "num_local_experts";
  const char* choices = "num_experts_per_tok";
  const char* width = "intermediate_size";
  const char* activation = "hidden_act";
};

// Its tensors are fused and named as in memory, until the family says otherwise.
Mixture read_mixture(const Config& config, const MixtureKeys& keys, std::string router,
                     std::string module);

// Whether the folder has them so. transformers reads that in any family.
bool has_fused_experts(const Config& config);

// For "<module>.<expert>.<name>", with the names of gate, up and down.
void store_one_by_one(Mixture& mixture, const std::string& module,
                      const std::array<const char*, 3>& names);

// That of Qwen3 and Qwen3.5.
Mixture read_qwen_mixture(const Config& config);

}  // namespace shardtune::models
