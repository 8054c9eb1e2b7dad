#pragma once
// Cutting a recording that is longer than a model hears.

#include <vector>

#include "core/files.h"
#include "data/example.h"

namespace shardtune::data {

// Stretches of at most `max_seconds` that cover the clip, in order. Each but the last ends at the
// quietest moment of its final third. The clip is never held whole.
std::vector<Stretch> cut_at_pauses(const Path& path, double max_seconds);

}  // namespace shardtune::data
