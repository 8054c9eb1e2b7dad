#pragma once
// From files to datasets. Results are cached on disk, and processes that share a cache take turns,
// so every rank calls these and one of them tokenizes. Bad input is refused by file and line.

#include "data/dataset.h"
#include "data/encoding/encoder.h"
#include "data/request.h"

namespace shardtune::data {

Dataset load_dataset(const Request& request, const Source& source, Purpose purpose = Purpose::Loss);

struct TrainingData {
  Dataset train;
  Dataset validation;                // may be empty; it has the training data's classes
  std::vector<std::string> sources;  // of `train`
  std::vector<double> weights;       // for each of those, adding up to 1; none to go by size
};

// Refuses train_weights that do not fit the sources.
std::vector<double> read_weights(const Settings& settings);

// All sources as one, with no split.
TrainingData load_training_sources(const Request& request);

TrainingData load_training_data(const Request& request);

// Shows `visit` each row until it returns false. Broken rows are refused, or else passed over.
void survey_rows(const Context& context, const Source& source,
                 const std::function<bool(const Row&)>& visit);

}  // namespace shardtune::data
