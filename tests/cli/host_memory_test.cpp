// What a GPU run moves to the host when nothing else fits.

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

}  // namespace
}  // namespace shardtune::test
