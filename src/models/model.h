#pragma once
// A pretrained model: what its config.json says, and its graph for a run.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/files.h"
#include "core/task.h"
#include "ops/module.h"
#include "quant/quantize.h"

namespace shardtune {

struct LoraConfig;
struct Graph;
class WeightStore;

// The row of an example that a sequence classifier reads.
enum class Pooling : uint8_t {
  LastToken,  // the rightmost one that is not `pad_id`
  FirstToken,
};

struct ModelFacts {
  std::string family;  // config.json's model_type
  std::vector<Task> tasks;
  std::optional<Task> default_task;  // none for a bare encoder, whose labels decide
  // Of a folder that already holds a classifier; empty otherwise.
  std::vector<std::string> class_names;

  int64_t vocabulary = 0;     // rows of the embedding
  int64_t max_positions = 0;  // tokens in one example, or in the decoder's part; 0 for no limit
  std::optional<int32_t> bos_id;
  std::optional<int32_t> pad_id;
  std::vector<int32_t> eos_ids;  // generation_config.json's too; any of them ends an answer
  std::optional<int32_t> decoder_start_id;
  Pooling pooling = Pooling::LastToken;

  // Speech alone. A clip is always `source_rows` rows of MicroBatch::source, two frames each.
  int64_t mel_bins = 0;
  int64_t source_rows = 0;

  float initializer_range = 0.02F;
  std::vector<std::string> peft_default_targets;
  bool fan_in_fan_out = false;
  // For the log, how a folder that is already quantized is stored; empty for any other.
  std::string stored_quantization;
};

struct BuildSettings {
  Task task = Task::CausalLm;
  int64_t num_labels = 2;  // of a classifier; 1 is regression
  DType dtype = DType::F32;
  Quantization quantization = Quantization::None;  // a quantized folder is used as it is
  bool double_quant = true;
  // Null for the bare base. Its targets may be "all-linear", or empty for PEFT's default.
  const LoraConfig* adapter = nullptr;
  // PEFT passes over names that match no module, so a saved adapter may list some.
  bool adapter_was_saved = false;
};

struct TreatedModule {
  Module module;
  Treatment treatment;
};

struct BuiltModel {
  std::shared_ptr<const Graph> graph;  // weights_of(), in ops/scope.h, lists its tensors
  std::vector<TreatedModule> modules;  // in the order of the forward pass
  // The adapter's settings as PEFT must read them: the targets spelled out, the classifier's head
  // among modules_to_save, and task_type and fan_in_fan_out set. Null for the bare base.
  std::shared_ptr<const LoraConfig> adapter;
};

class Model {
 public:
  // Reads the folder's config.json, and refuses a family or a feature that we do not compute.
  // `store`, which must outlive the model, says whether the head is tied and how linears are
  // packed; without one, config.json alone does. `vocabulary` is for an adapter that added tokens.
  explicit Model(const Path& folder, const WeightStore* store = nullptr,
                 std::optional<int64_t> vocabulary = {});

  const ModelFacts& facts() const;

  // Refuses a task that the family lacks, and an adapter that names a module that is not there.
  BuiltModel build(const BuildSettings& settings) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace shardtune
