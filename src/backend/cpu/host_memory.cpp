#include "backend/cpu/host_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>

#include "core/math.h"

namespace shardtune::cpu {
namespace {

// The names that one version of cgroups uses.
struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* active_cache;
  const char* inactive_cache;
};
constexpr CgroupFiles kVersion1{"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                "memory.usage_in_bytes", "total_active_file",
                                "total_inactive_file"};
constexpr CgroupFiles kVersion2{"sys/fs/cgroup", "memory.max", "memory.current", "active_file",
                                "inactive_file"};

// The number that follows the word `key` in a file, or that starts the file if there is no key.
std::optional<int64_t> read_number(const Path& path, std::string_view key = {}) {
  std::ifstream file(path);
  std::string word;
  while (word != key && file >> word) {
  }
  int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// A container sees only the innermost folders of its path, so missing ones are passed over.
void add_cgroups(const Path& root, const CgroupFiles& files, const Path& group,
                 std::vector<MemoryPool>& pools) {
  for (Path level = group.relative_path();; level = level.parent_path()) {
    const Path folder = root / files.mount / level;
    if (const auto limit = read_number(folder / files.limit)) {
      const int64_t used = read_number(folder / files.usage).value_or(0) -
                           read_number(folder / "memory.stat", files.active_cache).value_or(0) -
                           read_number(folder / "memory.stat", files.inactive_cache).value_or(0);
      const int64_t room = *limit - std::clamp<int64_t>(used, 0, *limit);
      if (room < pools.front().free_bytes) pools.push_back({Path("/") / files.mount / level, room});
    }
    if (level.empty()) return;
  }
}

}  // namespace

std::vector<MemoryPool> memory_pools(const Path& root) {
  const auto available_kib = read_number(root / "proc/meminfo", "MemAvailable:");
  std::vector<MemoryPool> pools = {{"", available_kib
                                            ? *available_kib * kKiB
                                            : sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE)}};

  // Each line is "id:controllers:path", and version 2 names no controllers.
  std::ifstream groups(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    if (controllers.empty()) {
      add_cgroups(root, kVersion2, group, pools);
    } else if (controllers.find("memory") != std::string::npos) {
      add_cgroups(root, kVersion1, group, pools);
    }
  }
  return pools;
}

int64_t available_memory_bytes(const Path& root) {
  return std::ranges::min(memory_pools(root), {}, &MemoryPool::free_bytes).free_bytes;
}

}  // namespace shardtune::cpu
