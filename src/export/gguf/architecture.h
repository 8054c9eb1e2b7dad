#pragma once
// How llama.cpp wants a family: its settings, its tensors' names, and the order of their values.

#include <functional>
#include <map>
#include <set>
#include <string>

#include "export/gguf/file.h"
#include "models/mixture.h"
#include "ops/scope.h"
#include "setup/setup.h"

namespace shardtune::gguf {

// The model as we compute it.
struct Outline {
  struct Layer {
    AttentionShape attention;
    Rope rope;
  };

  const models::Config& config;
  int64_t depth = 0;
  int64_t max_positions = 0;
  std::map<int, Layer> layers;  // those that attend, by index

  const Layer& first() const { return layers.begin()->second; }
};

// What llama.cpp's copy of a tensor differs in.
struct Arrangement {
  // For each place, where its values come from. Empty if they stay.
  std::vector<int64_t> rows;
  std::vector<int64_t> columns;
  float scale = 1;
  float (*then)(float) = nullptr;
};

struct Architecture {
  std::string name;
  Settings settings;  // without the name before each key
  // By a module's path within its layer or the text model, or else by a tensor's.
  std::map<std::string, std::string> names;
  std::map<std::string, Arrangement> arrangements;  // by the name in llama.cpp
  std::vector<PendingTensor> constants;
  std::set<std::string> takes_no_adapter;  // llama.cpp would pass over one on these
  // The norms whose gains are stored less one.
  std::function<bool(std::string_view name)> adds_one = [](std::string_view) { return false; };
  bool has_windows = false;
  bool has_own_head = true;
  bool joins_experts_gate_and_up = false;
};

// These refuse a family or a setting that llama.cpp does not compute as we do.
Outline outline_of(const Setup& setup, const BuiltModel& built);
Architecture architecture_of(const Outline& model);

// For the files under architectures/.
Architecture llama(const Outline& model);
Architecture mixtral(const Outline& model);
Architecture ministral3(const Outline& model);
Architecture qwen2(const Outline& model);
Architecture qwen3(const Outline& model);
Architecture qwen3_moe(const Outline& model);
Architecture qwen3_5(const Outline& model);
Architecture qwen3_5_moe(const Outline& model);
Architecture gemma2(const Outline& model);
Architecture gemma3(const Outline& model);
Architecture gemma4(const Outline& model);
Architecture phi3(const Outline& model);

// What all share, but for the scaling of rope.
Architecture decoder(std::string name, const Outline& model,
                     Activation activation = Activation::Silu);
void add_experts(Architecture& to, const models::Mixture& mixture);
// As settings. Some architectures can take any other scaling as a tensor of factors.
enum class OtherScaling : uint8_t { Refused, AsFactors };
void add_rope_scaling(Architecture& to, const Rope& rope, OtherScaling other);
// By how much each of `frequencies` is slower than plain rope's.
PendingTensor rope_factors(std::string name, double theta, const std::vector<float>& frequencies);
// The order that turns each [outer, inner, width] run of `rows` into [inner, outer, width].
std::vector<int64_t> swapped(int64_t rows, int64_t outer, int64_t inner, int64_t width = 1);
// The n for which every nth layer, and no other, is `marked`.
int64_t period_of(const Outline& model, const std::function<bool(int layer)>& marked);

}  // namespace shardtune::gguf
