#pragma once
// From options to a model and its data: the start of every command that has a model.

#include <memory>
#include <optional>

#include "data/load.h"
#include "io/peft/adapter.h"
#include "models/model.h"
#include "options/options.h"
#include "runtime/job/device.h"

namespace shardtune {

class Job;
class WeightStore;

// The files that a command needs beside config.json.
struct Needs {
  bool tokenizer = false;
  bool weights = false;  // never with random_init
};

struct Setup {
  // With the adapter's defaults, the pinned revision, the task and the model's limits filled in.
  Options options;
  Path folder;
  std::shared_ptr<const WeightStore> store;  // null without weights
  Model model;
  Task task = Task::CausalLm;
  std::shared_ptr<const PeftAdapter> adapter;  // from adapter_name_or_path, or null
  // Set by the collective open_model alone.
  Device device;
  Target target;
};

// Downloads what is missing, and reads no weight yet.
Setup open_model(Options options, Needs needs);
// Collective: binds each rank's device too, and rank 0 downloads first.
Setup open_model(Options options, Needs needs, Job& job);

data::Settings data_settings(const Setup& setup);
data::TrainingSources training_sources(const Options& options);

// All of these put the classes that they find into setup.options. Given a job they are collective:
// rank 0 tokenizes, and the ranks check that they have the same examples.
data::TrainingData load_training_data(Setup& setup, Job* job = nullptr);
data::Dataset load_dataset(Setup& setup, const data::Source& source, data::Purpose purpose,
                           Job* job = nullptr);

// Null for "auto".
std::optional<DType> dtype_of(const Options& options);

// With the adapter that was given, else with a new one if `training`, else the bare base.
BuiltModel build_model(const Setup& setup, DType dtype, bool training);

}  // namespace shardtune
