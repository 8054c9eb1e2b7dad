#include "models/adapter/targets.h"

#include <algorithm>
#include <array>

#include "core/error.h"

namespace shardtune::models {
namespace {

// What an expert's matrices are called where each is stored on its own.
using Spellings = std::array<const char*, 2>;
constexpr Spellings kGate = {"gate_proj", "w1"};
constexpr Spellings kUp = {"up_proj", "w3"};
constexpr Spellings kDown = {"down_proj", "w2"};

std::string parent_of(const std::string& path) { return path.substr(0, path.rfind('.')); }
bool is_gate_and_up(const Module& experts) { return experts.path.ends_with(".gate_up_proj"); }

std::string in_first_expert(const Module& experts, const char* matrix) {
  return fmt::format("{}.0.{}", parent_of(experts.path), matrix);
}

bool names_experts(const LoraConfig& adapter, const Module& experts) {
  if (adapter.targets(experts.path)) return true;
  const auto names = [&](const Spellings& matrix) {
    return std::ranges::any_of(
        matrix, [&](const char* name) { return adapter.targets(in_first_expert(experts, name)); });
  };
  if (!is_gate_and_up(experts)) return names(kDown);
  if (names(kGate) != names(kUp)) {
    refuse(
        "lora_target_modules: the gate and the up of experts share one adapter, on {}; name both "
        "gate_proj and up_proj, or neither",
        experts.path);
  }
  return names(kGate);
}

}  // namespace

bool Targets::include(const Module& module) const {
  if (module.kind == ModuleKind::Experts) {
    if (was_saved || !adapter.target_parameters.empty())
      return adapter.targets_parameter(module.path);
    return names_experts(adapter, module);
  }
  if (module.kind == ModuleKind::Linear && adapter.targets_parameter(parameter_of(module)))
    return true;
  if (adapter.wants_all_linear() && (!is_inner_linear(module) || module.is_router)) return false;
  return adapter.targets(module.path);
}

const std::vector<int32_t>* Targets::tokens_of(const Module& module) const {
  if (module.token_table.empty()) return nullptr;
  const bool is_input = module.kind == ModuleKind::Embedding || module.token_table != module.path;
  for (const auto& [name, ids] : adapter.trainable_token_indices) {
    if (name == kEveryTokenTable || (name.empty() ? is_input : module.token_table.ends_with(name)))
      return &ids;
  }
  return nullptr;
}

// PEFT wraps the experts once for each tensor, down_proj outermost.
std::string Targets::owner_of(const Module& module) const {
  if (module.kind != ModuleKind::Experts) return module.path;
  const std::string experts = parent_of(module.path);
  const bool is_inner =
      is_gate_and_up(module) && include({experts + ".down_proj", ModuleKind::Experts});
  return is_inner ? experts + ".base_layer" : experts;
}

std::string parameter_of(const Module& module) {
  return module.kind == ModuleKind::Experts ? module.path : module.path + ".weight";
}

std::vector<std::string> paths_of(const Module& module) {
  std::vector<std::string> paths = {module.path};
  if (module.kind != ModuleKind::Experts) return paths;
  for (const Spellings& matrix :
       is_gate_and_up(module) ? std::vector{kGate, kUp} : std::vector{kDown}) {
    for (const char* name : matrix) paths.push_back(in_first_expert(module, name));
  }
  return paths;
}

bool is_inner_linear(const Module& module) {
  return (module.kind == ModuleKind::Linear || module.kind == ModuleKind::Experts) &&
         !module.is_head;
}

}  // namespace shardtune::models
