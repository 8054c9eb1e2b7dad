#pragma once
// A pretrained model: what its config.json says, and its graph for a run.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/files.h"
#include "models/facts.h"
#include "ops/scope.h"
#include "quant/quantize.h"

namespace shardtune {

struct LoraConfig;
struct Graph;
class WeightStore;
namespace models {
class Config;
}

// A model while its graph is recorded. An objective builds its loss from it.
class Network {
 public:
  Network(Scope root, std::function<HeadInput()> pass) : root_(root), pass_(std::move(pass)) {}

  const Scope& scope() const { return root_; }
  // The forward pass, up to the head.
  HeadInput run() const { return pass_(); }
  // The same pass of the reference model, and what `measure` makes of it. It comes first.
  Value run_reference(const std::function<Value(const HeadInput&)>& measure) const {
    return root_.as_reference([&] { return measure(pass_()); });
  }

 private:
  Scope root_;
  std::function<HeadInput()> pass_;
};

struct BuildSettings {
  Head head = Head::Vocabulary;
  std::string_view peft_task_type;
  int64_t num_labels = 2;  // of a classifier; 1 is regression
  DType dtype = DType::F32;
  Quantization quantization = Quantization::None;  // a quantized folder is used as it is
  bool double_quant = true;
  // Null for the bare base. Its targets may be "all-linear", or empty for PEFT's default.
  const LoraConfig* adapter = nullptr;
  // PEFT passes over names that match no module, so a saved adapter may list some.
  bool adapter_was_saved = false;
  // The reference model's, if that is not `adapter` at its first values.
  const LoraConfig* reference = nullptr;
  // If set, the routers' balance loss is added, with this weight for a sequence of so many labels.
  std::function<double(int64_t labels)> balance_weight;
};

struct TreatedModule {
  Module module;
  Treatment treatment;
};

struct BuiltModel {
  std::shared_ptr<const Graph> graph;  // weights_of(), in ops/scope.h, lists its tensors
  std::vector<TreatedModule> modules;  // in the order of the trained forward pass
  // The adapter's settings as PEFT must read them: the targets spelled out, the classifier's head
  // among modules_to_save, and task_type and fan_in_fan_out set. Null for the bare base.
  std::shared_ptr<const LoraConfig> adapter;
  std::string base_format;  // for people
};

struct VocabularySize {
  std::optional<int64_t> exactly;
  int64_t at_least = 0;
};

class Model {
 public:
  // Reads the folder's config.json, and refuses a family or a feature that we do not compute.
  // `store`, which must outlive the model, says whether the head is tied and how linears are
  // packed; without one, config.json alone does. `vocabulary` is for an adapter that added tokens.
  explicit Model(const Path& folder, const WeightStore* store = nullptr,
                 VocabularySize vocabulary = {});

  const ModelFacts& facts() const;
  // The text model's settings, with its family's defaults.
  const models::Config& config() const;

  // Refuses an adapter that names a module that is not there. `end` adds the loss and results.
  BuiltModel build(const BuildSettings& settings,
                   const std::function<void(const Network&)>& end) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace shardtune
