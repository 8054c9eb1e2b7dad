// Ranks that split the optimizer's state train, save and resume as ranks that each hold it all.

#include <fmt/core.h>

#include "cli/program.h"
#include "io/checkpoint/checkpoint.h"

namespace shardtune::test {
namespace {

class SplitOptimizer : public Program {
 protected:
  // Large and small tensors, with and without decay, and clipping that bites.
  static constexpr const char* kJob =
      " --model_name_or_path models/qwen3_moe --lora_r 48 --modules_to_save model.norm "
      "--weight_decay 0.1"
      " --max_grad_norm 0.05 --max_length 8 --global_batch_size 30 --max_steps 4 --save_steps 2"
      " --micro_batch_tokens 16 ";

  SplitOptimizer() { write("train.jsonl", token_rows(std::vector(120, 8))); }

  // `flags`, with the limit that only the smallest plan meets.
  std::string tight(const std::string& flags, int ranks, int ranks_per_node = 8) const {
    const JsonObject smallest =
        succeed(
            fmt::format(
                "plan run.yaml --json --memory_limit 1KiB --world_size {} --ranks_per_node {} {}",
                ranks, ranks_per_node, flags))
            .json();
    EXPECT_TRUE(smallest.get<bool>("optimizer_is_split"));
    return fmt::format("{} --memory_limit {}B", flags,
                       smallest.get<JsonObject>("bytes_per_rank").get<int64_t>("total"));
  }

  void train_split(const std::string& name, const std::string& flags, int ranks) const {
    EXPECT_THAT(train(name, tight(flags, ranks), ranks).errors,
                HasSubstr(fmt::format("the optimizer's state is split over {} ranks", ranks)));
  }

  void expect_same_state(const std::string& name, const std::string& other,
                         double tolerance) const {
    const auto state_of = [&](const std::string& run) {
      return read_checkpoint(checkpoint_path(path(run) / "checkpoints", 4));
    };
    const Checkpoint a = state_of(name);
    const Checkpoint b = state_of(other);
    EXPECT_LE(distance(a.adapter, b.adapter), tolerance) << name;
    EXPECT_LE(distance({.tensors = a.optimizer}, PeftAdapter{.tensors = b.optimizer}),
              10 * tolerance)
        << name;
    if (tolerance == 0) {
      EXPECT_TRUE(a.optimizer == b.optimizer) << name;
    }
  }
};

TEST_F(SplitOptimizer, TrainsAndResumesAsOneRankDoes) {
  // On a GPU, the second one's parts lie in host memory.
  for (const std::string optim : {"adamw", "paged_adamw_32bit"}) {
    const std::string flags = fmt::format("{} --sharding full --optim {}", kJob, optim);
    train(optim, flags);
    train_split(optim + "-two", flags, 2);
    expect_same_state(optim + "-two", optim, kReordered);
    interrupt(optim + "-two", 2, optim + "-three");
    train_split(optim + "-three", flags, 3);
    expect_same_state(optim + "-three", optim, kReordered);
  }
}

TEST_F(SplitOptimizer, ChangesNoBitOfAnyOptimizersCheckpoint) {
  if (on_gpu()) GTEST_SKIP() << "only the CPU repeats to the bit";
  for (const auto& [optim, sharding, ranks] : {std::tuple{"adamw", "none", 3},
                                               {"adamw_8bit", "full", 2},
                                               {"paged_adamw_8bit", "none", 3}}) {
    const std::string name = optim;
    const std::string flags = fmt::format("{} --optim {} --sharding {}", kJob, optim, sharding);
    EXPECT_THAT(train(name, flags, ranks).errors, Not(HasSubstr("is split")));
    train_split(name + "-split", flags, ranks);
    expect_same_state(name + "-split", name, 0);

    interrupt(name + "-split", 2, name + "-joined");
    train(name + "-joined", flags, ranks);
    expect_same_state(name + "-joined", name, 0);
    interrupt(name, 2, name + "-parted");
    train_split(name + "-parted", flags, ranks);
    expect_same_state(name + "-parted", name, 0);
  }
}

TEST_F(SplitOptimizer, StaysWithinNodesOfAnySizesIfTheBaseDoes) {
  if (on_gpu()) GTEST_SKIP() << "it takes five ranks";
  const std::string flags = std::string(kJob) + "--sharding node";
  const auto train_on_nodes = [&](const std::string& name) {
    Process job(
        Words{"SHARDTUNE_RANKS_PER_NODE=3"} +
        command(fmt::format("train run.yaml --output_dir {} {}", name, tight(flags, 5, 2)), 5));
    EXPECT_EQ(job.wait(), 0) << job.errors();
    EXPECT_THAT(job.errors(), HasSubstr("split over 2 ranks"));
  };
  train("alone", flags);
  train_on_nodes("nodes");
  expect_same_state("nodes", "alone", kReordered);
  interrupt("nodes", 2, "resumed");
  train_on_nodes("resumed");
  expect_same_state("resumed", "nodes", 0);
}

TEST_F(SplitOptimizer, IsSimulatedWithTheMemoryThatWasPlanned) {
  const Result bench = succeed("bench run.yaml --world_size 4 --simulated_link_gbps 100" +
                               tight(std::string(kJob) + "--sharding full", 4));
  EXPECT_TRUE(bench.json().get<JsonObject>("plan").get<bool>("optimizer_is_split"));
  EXPECT_EQ(bench.figure("skipped_steps"), 0);
  EXPECT_GT(bench.figure("stand_in_bytes"), 0);
  EXPECT_LE(bench.figure("peak_memory_bytes") - bench.figure("stand_in_bytes"),
            1.001 * bench.figure("planned_memory_bytes"));
}

}  // namespace
}  // namespace shardtune::test
