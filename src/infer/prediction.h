#pragma once
// What `predict` prints: a JSON object for each row.

#include <cstdint>
#include <string>
#include <vector>

#include "infer/evaluation.h"

namespace shardtune {

Workload with_prediction(Workload workload, const Setup& setup);

// Collective. One line for each row of the input, or each of its samples, in order, on every rank.
std::vector<std::string> predict(Runner& runner);

// The same for the validation rows, with each `reference`. It refuses an objective that does not
// predict.
Workload with_evaluation_and_prediction(Workload workload, const Setup& setup);
std::vector<std::string> predict_beside_references(Runner& runner, const Evaluation& evaluation);

}  // namespace shardtune
