#pragma once
// What `predict` prints: a JSON object for each example.

#include <cstdint>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "setup/runner.h"

namespace shardtune {

Workload prediction_workload(const Setup& setup, const data::Dataset& dataset, int64_t batch_size);

// Collective. One line for each example, in order, on every rank.
std::vector<std::string> predict(Runner& runner, const data::Dataset& dataset);

}  // namespace shardtune
