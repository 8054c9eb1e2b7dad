#include "runtime/job/shared_folder.h"

#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>

#include "parallel/environment.h"

namespace shardtune {
namespace {

using ProbeFile = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;
enum class Sight : uint8_t { Missing, Unlocked, Locked };

Path nearest_existing(const Path& folder) {
  Path found = std::filesystem::absolute(folder);
  while (::access(found.c_str(), F_OK) != 0 && found.has_relative_path())
    found = found.parent_path();
  return found;
}

Sight look_at(const Path& path) {
  const ProbeFile file(std::fopen(path.c_str(), "r+e"), std::fclose);
  if (!file) return Sight::Missing;
  // Shared, so that the ranks that look do not keep each other out.
  const bool is_kept_out =
      ::flock(::fileno(file.get()), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  return is_kept_out ? Sight::Locked : Sight::Unlocked;
}

}  // namespace

FolderSharing try_sharing(const World& world, const Path& folder) {
  const Path path = nearest_existing(folder) /
                    world.broadcast(fmt::format(".shardtune-{}-{}", host_name(), ::getpid()));
  const ProbeFile held(world.is_root() ? std::fopen(path.c_str(), "wxe") : nullptr, std::fclose);
  if (held) ::flock(::fileno(held.get()), LOCK_EX | LOCK_NB);
  FolderSharing sharing{.was_tried = world.broadcast(held != nullptr)};
  if (!sharing.was_tried) return sharing;

  const std::vector<Sight> sights =
      world.all_gather(world.is_root() ? Sight::Locked : look_at(path));
  if (held) ::unlink(path.c_str());
  for (int rank = 0; rank < world.size(); ++rank) {
    if (sights[rank] == Sight::Missing) sharing.blind_ranks.push_back(rank);
    if (sights[rank] == Sight::Unlocked) sharing.unlocked_ranks.push_back(rank);
  }
  return sharing;
}

}  // namespace shardtune
