// How a step is cut, and which of its tokens are shared, change its cost and never its result.

#include "cli/program.h"
#include "core/random.h"
#include "core/text.h"

namespace shardtune::test {
namespace {

std::string ids(uint64_t key, int count) {
  Words words(count);
  for (int i = 0; i < count; ++i) words[i] = std::to_string(4 + random_bits(key, i) % 25);
  return join(words);
}

using Cuts = Program;

TEST_F(Cuts, AnyBudgetGivesTheSameAdapter) {
  for (const std::string more : {"", "--packing --max_length 64 "}) {
    const std::string flags =
        more +
        "--global_batch_size 5 --max_steps 3 --lora_dropout 0.1 --resume_from_checkpoint none "
        "--overwrite_output_dir --micro_batch_tokens ";
    train("given", flags + "as_given");
    for (const auto& [budget, ranks] :
         {std::pair{"auto", 1}, {"1", 1}, {"40", 1}, {"25 --sharding full", 3}}) {
      train("cut", flags + budget, ranks);
      EXPECT_LT(distance(adapter("cut"), adapter("given")), kReordered) << more << budget;
      EXPECT_EQ(logged("cut", "computed_tokens"), logged("given", "computed_tokens"));
    }
  }
}

TEST_F(Cuts, WeightsThatSpareMemoryKeepsUnpackedGiveTheSameAdapter) {
  if (!on_gpu()) GTEST_SKIP() << "only a GPU keeps them";
  // Qwen2 has biases, and evaluation uses the arena in between.
  const std::string flags =
      "--model_name_or_path models/qwen2 --max_steps 3 --micro_batch_tokens 40 "
      "--gradient_checkpointing true --validation_file train.jsonl --eval_strategy steps "
      "--eval_steps 1 ";
  EXPECT_THAT(train("packed", flags).errors, Not(HasSubstr("blocks unpacked")));
  EXPECT_THAT(train("kept", flags + "--memory_limit 1GiB").errors, HasSubstr("blocks unpacked"));
  EXPECT_LT(distance(adapter("kept"), adapter("packed")), kReordered);
}

TEST_F(Cuts, AccumulationIsRunAsOneMicroBatch) {
  write("train.jsonl", token_rows(std::vector(8, 10)));
  EXPECT_THAT(
      train("accumulated", "--per_device_train_batch_size 1 --gradient_accumulation_steps 8")
          .errors,
      HasSubstr("micro-batches of up to 80 tokens"));
  train("batch", "--per_device_train_batch_size 8");
  EXPECT_LE(distance(adapter("accumulated"), adapter("batch")), exactly());
}

TEST_F(Cuts, SmallerOnesComeBeforeRecompute) {
  const auto plan = [&](const std::string& flags) {
    return succeed(fmt::format(
        "plan --json --device auto --dtype auto --max_length 2048 --model_name_or_path {} {}",
        source_path("configs/shapes/mistral-7b").string(), flags));
  };
  EXPECT_EQ(plan("--memory_limit 30GiB").figure("micro_batch_tokens"), 8192);
  const Result cut = plan("--memory_limit 12.5GiB");
  EXPECT_EQ(cut.figure("micro_batch_tokens"), 2048);
  EXPECT_EQ(cut.figure("recomputed_blocks"), 0);
  EXPECT_GT(
      plan("--memory_limit 12.5GiB --micro_batch_tokens as_given").figure("recomputed_blocks"), 0);
  // Once every block is recomputed anyway, cuts only cost time.
  EXPECT_EQ(plan("--memory_limit 6.5GiB").figure("micro_batch_tokens"), 8192);
  EXPECT_EQ(plan("--per_device_train_batch_size 512").figure("micro_batch_tokens"), 65536);
  EXPECT_EQ(plan("--micro_batch_tokens 5000").figure("micro_batch_tokens"), 5000);
}

TEST_F(Cuts, WhatFitsOneExampleAtATimeFitsUnderAuto) {
  write_shape("wordy", 1, 16, 20'000);
  std::string unlabelled;
  for (int i = 0; i < 198; ++i) unlabelled += "-100, ";
  write("train.jsonl",
        token_rows(std::vector(15, 12)) +
            fmt::format(R"({{"input_ids": [{}], "labels": [{}5, 6]}})", ids(0, 200), unlabelled));
  const std::string flags =
      "bench run.yaml --model_name_or_path wordy --random_init --max_steps 1 "
      "--per_device_train_batch_size 1 --gradient_accumulation_steps 16 --gradient_checkpointing ";
  const double least =
      succeed(flags + "--micro_batch_tokens as_given").figure("planned_memory_bytes");
  EXPECT_LE(
      succeed(fmt::format("{}--memory_limit {:.0f}B", flags, least)).figure("planned_memory_bytes"),
      least);
}

TEST_F(Cuts, ABudgetIsACountOrAWord) {
  EXPECT_THAT(refusal("train run.yaml --micro_batch_tokens many"),
              HasSubstr("a number, or one of auto, as_given"));
  EXPECT_THAT(refusal("train run.yaml --micro_batch_tokens 0"), HasSubstr("at least 1"));
  EXPECT_THAT(refusal("train run.yaml --micro_batch_tokens 2.5"), HasSubstr("whole number"));
}

class SharedPrefixes : public Program {
 protected:
  // Eight rows on two prompts of 14 tokens, of which 9 are alike. All tokens are trained. With
  // 17 to 31 tokens, the rows lie on both sides of the long rope's threshold.
  void SetUp() override {
    std::string rows;
    std::string pairs;
    for (int row = 0; row < 8; ++row) {
      const std::string prompt = fmt::format("{}, {}, {}", ids(0, 9), 4 + row % 2, ids(1, 4));
      const std::string answer = fmt::format("{}, {}", 4 + row, ids(10 + row, 2 + 2 * row));
      rows +=
          fmt::format("{{\"input_ids\": [{0}, {1}], \"labels\": [{0}, {1}]}}\n", prompt, answer);
      pairs += fmt::format(
          "{{\"prompt_ids\": [{}], \"chosen_ids\": [{}], \"rejected_ids\": [20, {}]}}\n", prompt,
          answer, ids(20 + row, 2));
    }
    write("train.jsonl", rows);
    write("pairs.jsonl", pairs);
  }

  // Returns the tokens that the first step computes with sharing, and without.
  Figures expect_same_run(const std::string& flags, int ranks = 1) const {
    const std::string common =
        "--global_batch_size 8 --max_steps 3 --resume_from_checkpoint none "
        "--overwrite_output_dir " +
        flags;
    train("apart", common + " --share_prefixes false");
    train("shared", common + " --share_prefixes true", ranks);
    EXPECT_LT(distance(logged("shared", "loss"), logged("apart", "loss")), kReordered) << flags;
    EXPECT_LT(distance(logged("shared", "grad_norm"), logged("apart", "grad_norm")), kReordered)
        << flags;
    EXPECT_LT(distance(adapter("shared"), adapter("apart")), 10 * kReordered) << flags;
    return {logged("shared", "computed_tokens").at(0), logged("apart", "computed_tokens").at(0)};
  }

  void expect_savings(const std::string& flags, int ranks = 1) const {
    const Figures computed = expect_same_run(flags, ranks);
    EXPECT_LT(computed[0], computed[1]) << flags;
  }

  static constexpr int kAnswerTokens = 80;
  static constexpr int kPromptTree = 9 + 2 * 5;
};

TEST_F(SharedPrefixes, EachCommonTokenIsComputedOnce) {
  EXPECT_THAT(expect_same_run(""),
              ElementsAre(kPromptTree + kAnswerTokens, 8 * 14 + kAnswerTokens));
}

TEST_F(SharedPrefixes, WorkWithAnyCutRanksRecomputeAndPacking) {
  expect_savings("--micro_batch_tokens 60 --gradient_checkpointing true");
  expect_savings("--micro_batch_tokens as_given --per_device_train_batch_size 3");
  expect_savings("--packing --max_length 64 --modules_to_save embed_tokens,norm");
  expect_savings("--sharding full", 3);
}

TEST_F(SharedPrefixes, WithDropoutOnlyAPairsTwoSidesShare) {
  const Figures rows = expect_same_run("--lora_dropout 0.2");
  EXPECT_EQ(rows[0], rows[1]);
  const Figures pairs =
      expect_same_run("--lora_dropout 0.2 --objective dpo --train_file pairs.jsonl");
  EXPECT_EQ(pairs[1] - pairs[0], 8 * 14);
  EXPECT_NEAR(logged("shared", "loss").at(0), std::log(2), 1e-6);
}

TEST_F(SharedPrefixes, PairsAsGivenKeepToThePlanHoweverMuchTheyShare) {
  std::string pairs;
  for (const auto& [prompt, answer] : {std::pair{33, 1}, {2, 20}, {28, 1}, {2, 12}}) {
    pairs += fmt::format("{{\"prompt_ids\": [{}], \"chosen_ids\": [{}], \"rejected_ids\": [{}]}}\n",
                         ids(prompt, prompt), ids(100, answer), ids(101, answer));
  }
  write("pairs.jsonl", pairs);
  expect_savings(
      "--objective dpo --train_file pairs.jsonl --micro_batch_tokens as_given "
      "--per_device_train_batch_size 2");
}

TEST_F(SharedPrefixes, WorkForEachObjectiveOnPairs) {
  for (const std::string objective : {"dpo", "orpo", "simpo", "reward", "kto"})
    expect_savings("--train_file pairs.jsonl --objective " + objective);
}

TEST_F(SharedPrefixes, WorkWithWindowsSinksExpertsAndLayersWithAState) {
  for (const std::string model :
       {"mistral", "gemma2", "gemma4", "gpt2", "opt", "ministral3", "qwen3_5"})
    expect_savings("--model_name_or_path models/" + model);
  for (const std::string model : {"gpt_oss", "qwen3_5_moe_text"})
    expect_savings("--router_aux_loss_coef 0.5 --model_name_or_path models/" + model);
}

TEST_F(SharedPrefixes, RowsOnTheTwoSidesOfLongRopeShareNothing) {
  std::filesystem::copy(path("models/phi3"), path("long"));
  write("long/config.json", read_file(path("models/cases/phi3_long_rope/config.json")));
  EXPECT_EQ(expect_same_run("--model_name_or_path long")[0], 2 * kPromptTree + kAnswerTokens);
}

TEST_F(SharedPrefixes, AModelThatIsNotCausalSharesNothing) {
  const Figures computed = expect_same_run("--model_name_or_path models/t5");
  EXPECT_EQ(computed[0], computed[1]);
}

TEST_F(SharedPrefixes, AResumeIsExactWhateverLengthTheRunWasFirstGiven) {
  const std::string flags =
      "--share_prefixes --global_batch_size 5 --micro_batch_tokens 70 --lr_scheduler_type constant "
      "--max_steps ";
  train("whole", flags + "6");
  train("resumed", flags + "1");
  train("resumed", flags + "6 --resume_from_checkpoint resumed/checkpoints/step-000001.h5");
  EXPECT_LE(distance(adapter("resumed"), adapter("whole")), exactly());
}

TEST_F(SharedPrefixes, ThePlanIsWithinThreePercentOfThePeak) {
  write_shape("shape", on_gpu() ? 8 : 3, on_gpu() ? 2048 : 256, 8192);
  const int length = on_gpu() ? 2048 : 128;
  const std::string flags = fmt::format(
      " --model_name_or_path shape --objective dpo --share_prefixes --max_length {} "
      "--prompt_length {}",
      length, length / 2);
  const Result plan = succeed("plan --json" + flags);
  EXPECT_EQ(plan.figure("micro_batch_tokens"), 4 * length * 3 / 2);
  EXPECT_NEAR(succeed("bench --random_init --max_steps 1" + flags).figure("peak_memory_bytes") /
                  plan.json().get<JsonObject>("bytes_per_rank").get<double>("total"),
              1, 0.03);
}

}  // namespace
}  // namespace shardtune::test
