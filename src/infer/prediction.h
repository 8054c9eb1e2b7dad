#pragma once
// What `predict` prints: a JSON object for each row.

#include <cstdint>
#include <string>
#include <vector>

#include "setup/runner.h"

namespace shardtune {

Workload with_prediction(Workload workload, const Setup& setup);

// Collective. One line for each row of the input, in order, on every rank.
std::vector<std::string> predict(Runner& runner);

}  // namespace shardtune
