// What a run keeps in host memory, and what it is told if that has no room.

#include <fmt/core.h>

#include "cli/program.h"

namespace shardtune::test {
namespace {

using HostMemory = Program;

TEST_F(HostMemory, PagedStateAndOffloadedInputsLeaveTheAdapterUnchanged) {
  if (!on_gpu()) GTEST_SKIP() << "needs SHARDTUNE_TEST_DEVICE=cuda";
  write("train.jsonl", token_rows(std::vector(8, 64)));
  for (const std::string optimizer : {"paged_adamw_32bit", "paged_adamw_8bit"}) {
    const std::string flags =
        "--max_length 64 --max_steps 3 --micro_batch_tokens as_given --optim " + optimizer;
    const JsonObject smallest = run("plan run.yaml --json --memory_limit 1MiB " + flags).json();
    const auto bytes = smallest.get<JsonObject>("bytes_per_rank").get<int64_t>("total");
    train(optimizer, flags);
    const Result tight =
        train(optimizer + "-tight", fmt::format("{} --memory_limit {}B", flags, bytes));
    EXPECT_THAT(tight.errors, HasSubstr(", and the optimizer"));
    EXPECT_LE(distance(logged(optimizer + "-tight", "loss"), logged(optimizer, "loss")),
              kReordered);
    // One rounding can move an 8-bit moment to the next code, so only the losses are comparable.
    if (optimizer.ends_with("8bit")) continue;
    EXPECT_LE(distance(adapter(optimizer + "-tight"), adapter(optimizer)), kReordered);
  }
}

TEST_F(HostMemory, RanksThatWouldOutgrowTheirCgroupAreRefusedBeforeLoading) {
  if (on_gpu()) GTEST_SKIP() << "the figures are the CPU's";
  // Only the program sees this folder in place of the real cgroups.
  const Words in_mock = {"unshare",     "--map-root-user",
                         "--mount",     "sh",
                         "-c",          R"(mount --bind "$0" /sys/fs/cgroup && exec env "$@")",
                         path("cgroup")};
  const auto limit_to = [&](int64_t bytes) {
    for (const char* file : {"cgroup/memory.max", "cgroup/memory/memory.limit_in_bytes"})
      write(file, std::to_string(bytes));
  };
  limit_to(0);
  if (Process(in_mock + Words{"true"}).wait() != 0) GTEST_SKIP() << "needs user namespaces";

  write("train.jsonl", token_rows({8, 8}));
  const std::string flags = " run.yaml --lora_r 256 --max_length 8 --global_batch_size 2";
  const auto node = succeed("plan" + flags + " --json --world_size 2")
                        .json()
                        .get<JsonObject>("host_bytes_per_node");
  limit_to(node.get<int64_t>("device") + node.get<int64_t>("checkpoint") / 2);
  Process refused(in_mock + command("train" + flags + " --output_dir out", 2));
  EXPECT_EQ(refused.wait(), 2);
  EXPECT_THAT(refused.errors(),
              AllOf(HasSubstr("does not fit in host memory: 2 rank(s) would need"),
                    HasSubstr("the cgroup /sys/fs/cgroup/"), HasSubstr("writing a checkpoint"),
                    HasSubstr("(--mem under Slurm)"), HasSubstr("optim: adamw_8bit")));

  limit_to(node.get<int64_t>("total") * 11 / 10);
  Process allowed(in_mock + command("train" + flags + " --output_dir out", 2));
  EXPECT_EQ(allowed.wait(), 0) << allowed.errors();
}

}  // namespace
}  // namespace shardtune::test
