#pragma once
// The report's section on where each rank's time goes.

#include <span>
#include <string>

#include "train/report/history.h"

namespace shardtune::report {

// Empty if no run has several ranks.
std::string ranks_html(std::span<const History> runs);

}  // namespace shardtune::report
