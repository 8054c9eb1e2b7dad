#pragma once
// Whether a folder is one and the same for all ranks.

#include <vector>

#include "core/files.h"
#include "parallel/world.h"

namespace shardtune {

struct FolderSharing {
  bool was_tried = false;           // It takes a file that rank 0 writes, and removes again.
  std::vector<int> blind_ranks;     // that do not see that file
  std::vector<int> unlocked_ranks;  // that see it, but are not kept out by its lock
};

// Collective. Of a folder that does not exist yet, it tries the nearest one above.
FolderSharing try_sharing(const World& world, const Path& folder);

}  // namespace shardtune
