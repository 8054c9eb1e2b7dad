// The host memory that a job's ranks find, in cgroups as Slurm and containers make them.

#include "setup/host_rooms.h"

#include <fmt/core.h>

#include "support/files.h"

namespace shardtune::test {
namespace {

std::vector<std::string> described(const std::vector<HostReport>& reports) {
  std::vector<std::string> lines;
  for (const HostRoom& room : host_rooms(reports)) {
    lines.push_back(fmt::format("{}: {} for {}{}", room.name, room.free_bytes, room.ranks,
                                room.has_rank_0 ? " with rank 0" : ""));
  }
  return lines;
}

TEST(HostRooms, TheTasksOfASlurmJobShareItsLimitOnEachNode) {
  struct Version {
    const char* line;
    std::string mount;
    std::string limit;
    const char* unlimited;
  };
  for (const Version& version : {Version{"0:", "sys/fs/cgroup", "/memory.max", "max"},
                                 Version{"4:memory", "sys/fs/cgroup/memory",
                                         "/memory.limit_in_bytes", "9223372036854771712"}}) {
    const TemporaryFolder root;
    root.write("proc/meminfo", "MemAvailable: 100 kB\n");
    root.write(version.mount + "/slurm" + version.limit, version.unlimited);
    root.write(version.mount + "/slurm/job_7" + version.limit, "8000");
    root.write(version.mount + "/slurm/job_7/step_0/task_1" + version.limit, "2000");
    const auto report = [&](const char* host, int task) {
      root.write("proc/self/cgroup",
                 fmt::format("{}:/slurm/job_7/step_0/task_{}\n", version.line, task));
      return HostReport{host, cpu::memory_pools(root.path())};
    };
    const std::string job = "the cgroup /" + version.mount + "/slurm/job_7";
    EXPECT_THAT(described({report("a", 0), report("b", 0), report("a", 1)}),
                testing::UnorderedElementsAre("a: 97280 for 2 with rank 0", "b: 97280 for 1",
                                              job + " on a: 7600 for 2 with rank 0",
                                              job + " on b: 7600 for 1",
                                              job + "/step_0/task_1 on a: 1900 for 1"));
  }
}

}  // namespace
}  // namespace shardtune::test
