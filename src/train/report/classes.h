#pragma once
// The report's section on a classifier: scores by class, and the confusion matrix.

#include <span>
#include <string>

#include "train/report/history.h"

namespace shardtune::report {

// Empty if no run has such scores.
std::string classes_html(std::span<const History> runs);

}  // namespace shardtune::report
