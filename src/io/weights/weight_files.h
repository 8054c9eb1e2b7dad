#pragma once
// Which files of a model's folder hold its weights. The hub and the local reader both ask here.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/files.h"

namespace shardtune {

struct WeightFiles {
  std::vector<std::string> names;            // empty if the folder has no weights
  std::map<std::string, std::string> index;  // tensor to file, for a model in shards
};

// Prefers what transformers prefers. `have` says whether the folder has a file, and may fetch it
// first; it is asked about no more files than needed. Refuses an index whose shards are missing.
WeightFiles find_weight_files(const Path& folder,
                              const std::function<bool(const std::string&)>& have);

}  // namespace shardtune
