#pragma once
// From files to datasets. Results are cached on disk, and processes that share a cache take turns,
// so every rank may call these and one of them tokenizes. Bad input is refused by file and line.

#include <cstdint>

#include "data/dataset.h"
#include "data/settings.h"

namespace shardtune::data {

enum class Purpose : uint8_t {
  Loss,       // rows need their answers, and data with no label at all is refused
  Prediction  // answers are optional and never part of the input
};

Dataset load_dataset(const Settings& settings, const Source& source,
                     Purpose purpose = Purpose::Loss);

struct TrainingData {
  Dataset train;
  Dataset validation;  // may be empty; it has the training data's classes
};

TrainingData load_training_data(const Settings& settings, const TrainingSources& sources);

// For an encoder with no `task`: token or sequence classification, from the label column.
Task classification_task_of(const Settings& settings, const Source& source);

}  // namespace shardtune::data
