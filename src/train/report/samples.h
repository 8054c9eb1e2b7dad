#pragma once
// A few of the completions that a run has sampled, from its completions.jsonl.

#include <span>
#include <string>

#include "train/report/history.h"

namespace shardtune::report {

// One prompt's completions from the file's start, middle and end: at each, those whose rewards
// differ most. Only those parts are read, and rows that are cut off or damaged are passed over.
std::vector<Group> read_samples(const Path& file);

// Empty for runs that have none.
std::string samples_html(std::span<const History> runs);

}  // namespace shardtune::report
