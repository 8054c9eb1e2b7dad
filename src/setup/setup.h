#pragma once
// From options to a model, its objective and its data: the start of every command that has a model.

#include <memory>
#include <optional>
#include <string>
#include <tuple>

#include "data/load.h"
#include "io/peft/adapter.h"
#include "models/model.h"
#include "objectives/objective.h"
#include "options/options.h"

namespace shardtune {

class Job;
class WeightStore;

enum class Use : uint8_t { Training, Evaluation, Prediction, Export };

// The rows that are loaded.
enum class Rows : uint8_t {
  None,
  Training,    // and any for validation
  TrainFile,   // whole, with no split
  Validation,  // from their file, or split off
  Input,
};

// What a run fixed at its first start. Each is used unless the options say otherwise.
struct Carried {
  std::string model_revision;
  std::string template_date;
  std::optional<int64_t> global_batch_size;
  // The reference model's adapter. Without tensors, the options decide.
  std::string reference_name;
  std::string reference_config;
  std::vector<NamedTensor> reference_tensors;
  std::string dataset_revision;
  bool is_resumed = false;
  std::vector<std::string> added_tokens;

  auto fields() {
    return std::tie(model_revision, template_date, global_batch_size, reference_name,
                    reference_config, reference_tensors, dataset_revision, is_resumed,
                    added_tokens);
  }
};

struct Needs {
  Use use = Use::Training;
  Rows rows = Rows::None;
  // The files beside config.json. Any rows need the tokenizer.
  bool tokenizer = false;
  bool weights = false;            // never with random_init
  int ranks = 0;                   // if the command takes steps, on how many
  std::optional<Carried> run;      // if it is a whole run, with evaluations
  bool generation_config = false;  // The model's own sampling settings are the defaults.

  bool reads_tokenizer() const { return tokenizer || rows != Rows::None; }
};

// An adapter, and where it was read from.
struct LoadedAdapter : PeftAdapter {
  std::string name_or_path;  // as it names the same adapter from any folder
  Path place;                // its folder or checkpoint
};

// Collective, given a job.
LoadedAdapter load_adapter(const std::string& name_or_path, Job* job);

struct Setup {
  // With the adapter's defaults, the pinned revision, the task, the model's limits, the classes and
  // the global batch size filled in.
  Options options;
  Path folder;
  Path tokenizer_folder;  // the same, unless the adapter or the options change the tokenizer
  std::vector<int32_t> added_ids;            // of added_tokens
  std::shared_ptr<const WeightStore> store;  // null without weights
  Model model;
  std::shared_ptr<const Objective> objective;
  std::shared_ptr<const LoadedAdapter> adapter;  // from adapter_name_or_path, or null
  // Null for the bare base, or if the objective has no reference model.
  std::shared_ptr<const LoadedAdapter> reference;
  std::shared_ptr<const Setup> reward_model;  // or null
  data::TrainingData data;
  data::Dataset input;
  // Set only with a job.
  Device device;
  Target target;

  // The same under other options, for asking what they would need.
  Setup with(const Options& changed) const;
};

// The one place where options change. Downloads what is missing, and reads no weight yet.
// Given a job it is collective: it binds each rank's device, rank 0 downloads and tokenizes first,
// and the ranks check that they have the same model and examples.
Setup set_up(Options options, const Needs& needs, Job* job = nullptr);

// With the adapter that was given, else with a new one if `training`, else the bare base.
BuiltModel build_model(const Setup& setup, DType dtype, bool training);

// Null if the model has none.
std::unique_ptr<Tokenizer> tokenizer_of(const Setup& setup);

// Whether evaluation also decodes. Metrics of text need a tokenizer, which a model may lack.
bool scores_texts(const Setup& setup);

}  // namespace shardtune
