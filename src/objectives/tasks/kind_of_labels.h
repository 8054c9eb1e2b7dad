#pragma once
// Which classifier a request's rows are for, where the options do not say.

#include <string>

#include "data/request.h"
#include "models/facts.h"

namespace shardtune::objectives {

// For a bare encoder: whether the rows have a label for each token, or for the whole text.
Head head_for_labels(const data::Request& request, const ModelFacts& model);

// Of a classifier of sequences. Empty if each row has one label, a class or a number.
std::string problem_type_of(const data::Request& request, const ModelFacts& model);

}  // namespace shardtune::objectives
