#pragma once

#include <string>

#include "setup/planning.h"

namespace shardtune {

// For a plan that does not fit, a further line that names the sequence_split that would. It tries
// these ranks, then twice as many, and so on. Empty if they fit without a larger split.
std::string advise_split(const Setup& setup, Machine machine, const Work& work, const Plan& plan);

}  // namespace shardtune
