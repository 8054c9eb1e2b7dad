#pragma once
// A case from tests/fixtures/models/cases, and an engine that runs it.

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/json.h"
#include "io/peft/adapter.h"
#include "io/weights/weight_store.h"
#include "objectives/objective.h"
#include "objectives/programs.h"
#include "runtime/engine/engine.h"

namespace shardtune::test {

Path model_fixture(const std::string& name);
std::vector<std::string> case_names();

struct ReferenceCase {
  // `base` stands in for the case's model folder.
  explicit ReferenceCase(const std::string& name, const Path& base = {});

  // Rows [first, first + count) with their labels; all of them by default.
  MicroBatch batch(size_t first = 0, size_t count = SIZE_MAX) const;
  // `base` is "plain" or "nf4".
  std::vector<float> expected(const std::string& base, const std::string& name) const;

  Path folder;
  JsonObject record;
  std::vector<JsonObject> rows;
  std::vector<NamedTensor> tensors;
  PeftAdapter adapter;
  WeightStore store;
  Model model;
  std::string task;
  std::unique_ptr<Objective> objective;
};

// Sums for the distance between our values and a reference's.
struct Distance {
  double error = 0;
  double whole = 0;
  double count = 0;

  Distance& add(const std::vector<float>& ours, const std::vector<float>& theirs);
  double relative() const;
  double root_mean_square() const;
};

struct Conditions {
  DeviceKind device = DeviceKind::Cpu;
  DType dtype = DType::F32;
  Quantization quantization = Quantization::None;
  Recompute recompute = Recompute::Off;
  bool cuda_graphs = false;
  std::optional<DecodeSpec> decoding;
  std::optional<Bucket> limits;   // for batches other than the case's own
  bool has_room_to_spare = true;  // so that the batches leave rows and segments unused
};

// The case's model with its adapter loaded, and an arena full of NaN.
class CaseRun {
 public:
  CaseRun(const ReferenceCase& reference, const Conditions& conditions);

  Engine& engine() { return *engine_; }
  const World& world() const { return world_; }
  void load(std::span<const NamedTensor> tensors);

  // What a forward program gives for one of its results.
  std::vector<float> result(const char* program, const MicroBatch& batch,
                            const char* name = results::kLosses);

  struct Step {
    double loss = 0;
    std::vector<NamedTensor> gradients;
  };
  // One step's mean loss and gradients, from zero.
  Step step(const std::vector<MicroBatch>& batches);

 private:
  void spoil_arena();

  World world_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace shardtune::test
