#include "setup/host_rooms.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace shardtune {

std::vector<HostRoom> host_rooms(const std::vector<HostReport>& reports) {
  std::vector<HostRoom> rooms;
  std::map<std::string, size_t> index_of;
  for (const HostReport& report : reports) {
    for (const cpu::MemoryPool& pool : report.pools) {
      const std::string name = pool.cgroup.empty()
                                   ? report.host
                                   : fmt::format("the cgroup {} on {}", pool.cgroup, report.host);
      const auto [found, is_new] = index_of.emplace(name, rooms.size());
      if (is_new) rooms.push_back({name, INT64_MAX, 0, &report == &reports.front()});
      HostRoom& room = rooms[found->second];
      room.free_bytes = std::min(room.free_bytes, pool.free_bytes - pool.free_bytes / 20);
      room.ranks += 1;
    }
  }
  return rooms;
}

}  // namespace shardtune
