#pragma once
// A data set's folder often holds its held-out rows too, in files that are named for their split.

#include <optional>
#include <string>
#include <vector>

#include "core/files.h"

namespace shardtune::data {

// Two files of one source that belong to different splits.
struct MixedSplits {
  Path kept;  // a training file, if there is one
  Path held_out;
  bool is_certain = false;  // both are named for a split
};

// Goes by the words that `datasets` looks for, in the part of each path that tells the files apart.
std::optional<MixedSplits> find_mixed_splits(const std::vector<Path>& files);

}  // namespace shardtune::data
