// A run's folder: what is written when, and how a run goes on from it.

#include <algorithm>
#include <csignal>

#include "cli/program.h"
#include "io/checkpoint/checkpoint.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;

class Resume : public Program {
 protected:
  void expect_same_run(const std::string& name, const std::string& whole, double tolerance) const {
    EXPECT_LE(distance(adapter(name), adapter(whole)), tolerance);
    EXPECT_EQ(logged(name, "step"), logged(whole, "step"));
    EXPECT_EQ(logged(name, "learning_rate"), logged(whole, "learning_rate"));
    EXPECT_LE(distance(logged(name, "loss"), logged(whole, "loss")), tolerance);
  }
};

using RunFolder = Program;

TEST_F(RunFolder, HoldsRowsAndCheckpointsOfTheStepsAskedFor) {
  const Result result = train(
      "out",
      "--validation_file validation.jsonl --num_train_epochs 2.3 --logging_steps 2 --save_steps 4");
  EXPECT_EQ(result.output, "out/adapter\n");
  EXPECT_THAT(result.errors, AllOf(HasSubstr("trainable parameters"), HasSubstr("7 steps"),
                                   HasSubstr("step 4/7"), Not(HasSubstr("\r"))));
  EXPECT_THAT(logged("out", "step", "loss"), ElementsAre(2, 4, 6, 7));
  EXPECT_THAT(logged("out", "step", "eval_loss"), ElementsAre(3, 6, 7));
  EXPECT_EQ(logged("out", "epoch", "loss").at(2), 2);
  for (const char* key : {"grad_norm", "tokens_per_s", "peak_memory_bytes"})
    EXPECT_GT(logged("out", key).at(3), 0) << key;
  EXPECT_THAT(files_in("out/checkpoints"), ElementsAre("step-000004.h5", "step-000007.h5"));
  EXPECT_THAT(read_file(path("out/config.yaml")),
              AllOf(HasSubstr("task: causal_lm\n"), HasSubstr("global_batch_size: 4\n"),
                    HasSubstr("max_length: 1024\n")));
  EXPECT_EQ(adapter("out").info->model_name_or_path, fs::canonical(path("models/llama")));

  train("other",
        "--validation_file validation.jsonl --num_train_epochs 2.3 --eval_steps 5 --report_to "
        "tensorboard --save_strategy "
        "epoch");
  EXPECT_THAT(logged("other", "step", "eval_loss"), ElementsAre(5, 7));
  EXPECT_THAT(contents_of("other/tensorboard"),
              ElementsAre(testing::Pair(HasSubstr("tfevents"), HasSubstr("eval/loss"))));
  EXPECT_THAT(read_file(path("other/report.html")), HasSubstr("<svg"));
  EXPECT_THAT(read_file(path("other/adapter/README.md")), HasSubstr("llama"));
  EXPECT_THAT(files_in("other/checkpoints"),
              ElementsAre("step-000003.h5", "step-000006.h5", "step-000007.h5"));

  succeed("train out/config.yaml --output_dir again --save_strategy no --eval_strategy no");
  EXPECT_LE(distance(adapter("again"), adapter("out")), exactly());
  EXPECT_THAT(files_in("again/checkpoints"), ElementsAre("step-000007.h5"));
  EXPECT_THAT(logged("again", "eval_loss"), ElementsAre());
}

TEST_F(RunFolder, RunningAFinishedRunAgainChangesNoResult) {
  const std::string flags = "--validation_split 0.2 --load_best_model_at_end";
  train("out", flags);
  const auto before = contents_of("out");
  train("out", flags);
  succeed("train out/config.yaml");
  const auto after = contents_of("out");
  EXPECT_EQ(after.size(), before.size());
  for (const char* name : {"config.yaml", "metrics.jsonl", "adapter/adapter_model.safetensors"})
    EXPECT_TRUE(after.at(name) == before.at(name)) << name;
}

TEST_F(Resume, EarlyStoppingKeepsTheBestAndItsCount) {
  // Training lowers this loss, so to one who wants it high the first evaluation stays the best.
  const std::string flags =
      "--validation_file train.jsonl --eval_steps 2 --save_steps 1 --max_steps 20 "
      "--greater_is_better --early_stopping_patience ";
  EXPECT_THAT(train("out", flags + "2").errors, HasSubstr("stopping early, after step 6 of 20"));
  EXPECT_THAT(logged("out", "step", "eval_loss"), ElementsAre(2, 4, 6));
  EXPECT_EQ(adapter("out").info->step, 2);
  EXPECT_EQ(succeed("status out --json").json().get<std::string>("state"), "finished");

  interrupt("out", 5, "resumed");
  for (int again = 0; again < 2; ++again) {
    train("resumed", flags + "2", 2);
    expect_same_run("resumed", "out", kReordered);
  }
  train("out", flags + "3");
  EXPECT_EQ(logged("out", "step").back(), 8);

  train("last", flags + "1 --load_best_model_at_end false");
  EXPECT_EQ(adapter("last").info->step, 4);
  train("learning", flags + "1 --greater_is_better false --max_steps 8");
  EXPECT_EQ(adapter("learning").info->step, 8);
  EXPECT_THAT(refusal("train run.yaml --early_stopping_patience 1"),
              HasSubstr("early_stopping_patience needs validation data"));
}

TEST_F(RunFolder, AUsersOwnConfigYamlIsNotLost) {
  const std::string own = "# my notes\noutput_dir: out\n" + read_file(path("run.yaml"));
  write("out/config.yaml", own);
  succeed("train out/config.yaml");
  succeed("train out/config.yaml");
  EXPECT_THAT(read_file(path("out/config.yaml")), HasSubstr("task: causal_lm\n"));
  EXPECT_EQ(read_file(path("out/superseded/config.yaml")), own);
}

TEST_F(RunFolder, ManyRanksThatSaveEveryStepLeaveOneGoodFile) {
  train("out", "--max_steps 20 --save_steps 1 --save_total_limit 1", 4);
  ASSERT_THAT(files_in("out/checkpoints"), ElementsAre("step-000020.h5"));
  EXPECT_EQ(
      distance(read_checkpoint(path("out/checkpoints/step-000020.h5")).adapter, adapter("out")), 0);
}

TEST_F(RunFolder, SavingA7bModelsAdapterStallsAGpuForUnderATenthOfASecond) {
  if (!on_gpu()) GTEST_SKIP() << "needs SHARDTUNE_TEST_DEVICE=cuda";
  write_shape("wide", 1, 256, 82'000);  // 42 million parameters in its embedding and head
  Process process(Words{"SHARDTUNE_LOG=debug"} +
                  command("train run.yaml --model_name_or_path wide --random_init "
                          "--modules_to_save embed_tokens,lm_head --max_steps 1"));
  ASSERT_EQ(process.wait(), 0) << process.errors();
  EXPECT_THAT(process.errors(), HasSubstr("saving step 1 held training up for 0.0"));
}

TEST_F(RunFolder, FilesThatAKilledJobLeftHalfWrittenAreRemovedAndNoOthers) {
  train("out", "--max_steps 1");
  const Words left = {"out/config.yaml.77.tmp", "out/metrics.jsonl.77.tmp",
                      "out/report.html.77.tmp", "out/adapter/adapter_config.json.77.tmp"};
  for (const std::string& name : left) write(name, "half");
  write("out/notes.txt.77.tmp", "the user's");
  train("out", "--max_steps 1");
  for (const std::string& name : left) EXPECT_FALSE(std::filesystem::exists(path(name))) << name;
  EXPECT_TRUE(std::filesystem::exists(path("out/notes.txt.77.tmp")));
}

TEST_F(RunFolder, EarlierResultsAreReplacedOnlyOnRequest) {
  train("out", "--save_steps 1");
  const auto before = contents_of("out");
  const std::string again =
      "train run.yaml --output_dir out --max_steps 1 --resume_from_checkpoint none";
  EXPECT_THAT(refusal(again), HasSubstr("--overwrite_output_dir"));
  EXPECT_THAT(refusal(again + " --overwrite_output_dir --memory_limit 1KiB"),
              HasSubstr("does not fit"));
  EXPECT_TRUE(contents_of("out") == before);
  succeed(again + " --overwrite_output_dir");
  EXPECT_THAT(files_in("out/checkpoints"), ElementsAre("step-000001.h5"));
  EXPECT_THAT(logged("out", "step"), ElementsAre(1));

  fs::remove_all(path("out/checkpoints"));
  EXPECT_THAT(refusal("train run.yaml --output_dir out"), HasSubstr("earlier run's results"));
}

// Three shuffled epochs of four steps. Step 2 is in the warm-up, and 7 is in the second epoch and
// between two logged rows.
TEST_F(Resume, ContinuesTheOrderTheScheduleTheDropoutAndTheLog) {
  const std::string flags =
      "--per_device_train_batch_size 3 --num_train_epochs 3 --lora_dropout 0.2 --lr_scheduler_type "
      "cosine "
      "--warmup_steps 4 --save_steps 1 --logging_steps 2 --validation_file validation.jsonl";
  train("whole", flags);
  for (const int step : {2, 4, 7, 12}) {
    SCOPED_TRACE(step);
    const std::string name = fmt::format("from{}", step);
    interrupt("whole", step, name);
    EXPECT_THAT(train(name, flags).errors, HasSubstr(fmt::format("resuming after step {}", step)));
    expect_same_run(name, "whole", exactly());
  }
}

TEST_F(Resume, RestoresEveryOptimizersState) {
  for (const std::string optim : {"adamw_8bit", "paged_adamw_8bit", "paged_adamw_32bit", "sgd"}) {
    SCOPED_TRACE(optim);
    // At this rank some tensors are too small for 8-bit moments, and some end inside a block.
    const std::string flags =
        "--lora_r 67 --max_steps 4 --save_steps 2 --weight_decay 0.1 --optim " + optim;
    train(optim, flags);
    interrupt(optim, 2, optim + "-resumed");
    train(optim + "-resumed", flags);
    // On a GPU, a rounding that differs can move an 8-bit code by one.
    expect_same_run(optim + "-resumed", optim, exactly() * (optim.ends_with("8bit") ? 100 : 1));
  }
}

TEST_F(Resume, OnMoreRanksKeepsTheGlobalBatch) {
  const std::string flags =
      "--per_device_train_batch_size 3 --num_train_epochs 3 --lora_dropout 0.2 --save_steps 3 "
      "--sharding full";
  train("whole", flags + " --global_batch_size 6", 2);
  interrupt("whole", 3, "resumed");
  train("resumed", flags, 3);
  expect_same_run("resumed", "whole", kReordered);
}

TEST_F(Resume, PassesOverDamagedCheckpointsAndNamesThem) {
  const std::string flags = "--max_steps 6 --save_steps 1";
  train("whole", flags);
  interrupt("whole", 4, "damaged");
  const std::string bytes = read_file(path("damaged/checkpoints/step-000004.h5"));
  write("damaged/checkpoints/step-000004.h5", bytes.substr(0, bytes.size() / 2));
  std::string flipped = read_file(path("damaged/checkpoints/step-000003.h5"));
  flipped[flipped.size() / 2] ^= 1;
  write("damaged/checkpoints/step-000003.h5", flipped);

  EXPECT_THAT(train("damaged", flags).errors,
              AllOf(HasSubstr("step-000004.h5"), HasSubstr("step-000003.h5"),
                    HasSubstr("resuming after step 2")));
  expect_same_run("damaged", "whole", exactly());
}

TEST_F(Resume, AfterASignalGivesTheUnbrokenRun) {
  const std::string flags =
      "--max_steps 150 --per_device_train_batch_size 1 --lora_dropout 0.1 --logging_steps 7";
  Process process(command("train run.yaml --output_dir stopped " + flags));
  ASSERT_TRUE(eventually([&] { return process.errors().find("step 7/") != std::string::npos; }));
  ::kill(process.pid(), SIGTERM);
  ASSERT_EQ(process.wait(), 75) << process.errors();
  EXPECT_EQ(files_in("stopped/checkpoints").size(), 1U);
  EXPECT_FALSE(fs::exists(path("stopped/adapter")));
  train("stopped", flags);
  train("whole", flags);
  // Rounding on a GPU grows over this many steps.
  expect_same_run("stopped", "whole", 100 * exactly());
}

TEST_F(Resume, RefusesChangesThatAffectTheResultAndListsThem) {
  train("out", "--max_steps 4 --save_steps 2");
  const auto before = contents_of("out");
  write("other.jsonl", token_rows({5, 6, 7}));
  EXPECT_THAT(refusal("train run.yaml --output_dir out --max_steps 6 --learning_rate 0.01 "
                      "--train_file other.jsonl --model_name_or_path models/qwen3"),
              AllOf(HasSubstr("max_steps: 6, was 4"), HasSubstr("learning_rate: 0.01, was 0.003"),
                    HasSubstr("train_file"), HasSubstr("model_name_or_path"),
                    HasSubstr("--resume_from_checkpoint out/checkpoints/step-000004.h5")));
  EXPECT_TRUE(contents_of("out") == before);

  fs::rename(path("train.jsonl"), path("moved.jsonl"));
  train("out",
        "--max_steps 4 --train_file moved.jsonl --logging_steps 3 --per_device_train_batch_size 1");
  EXPECT_TRUE(contents_of("out/checkpoints").at("step-000004.h5") ==
              before.at("checkpoints/step-000004.h5"));
}

TEST_F(Resume, FromANamedCheckpointAllowsChangesAndKeepsWhatItReplaces) {
  train("out", "--max_steps 6 --save_steps 2");
  const std::string branch =
      "--resume_from_checkpoint out/checkpoints/step-000002.h5 --max_steps 5 --optim adamw_8bit "
      "--global_batch_size 2 ";
  const std::string start = read_file(path("out/checkpoints/step-000002.h5"));
  EXPECT_THAT(train("out", branch).errors, HasSubstr("max_steps: 5, was 6"));
  EXPECT_TRUE(read_file(path("out/checkpoints/step-000002.h5")) == start);
  EXPECT_THAT(logged("out", "step"), ElementsAre(1, 2, 3, 4, 5));
  EXPECT_NEAR(logged("out", "epoch").at(2), 5.0 / 6, 1e-9);  // eight rows were used, then two more
  EXPECT_THAT(files_in("out/checkpoints"), ElementsAre("step-000002.h5", "step-000005.h5"));
  EXPECT_THAT(files_in("out/superseded"), ElementsAre("step-000004.h5", "step-000006.h5"));
  EXPECT_THAT(train("out", branch).errors, HasSubstr("resuming after step 5"));
  EXPECT_THAT(refusal("train run.yaml --lora_r 8 " + branch), HasSubstr("has shape"));

  train("elsewhere", branch);
  EXPECT_THAT(files_in("elsewhere/checkpoints"), ElementsAre("step-000002.h5", "step-000005.h5"));
  EXPECT_LE(distance(adapter("elsewhere"), adapter("out")), 100 * exactly());
}

TEST_F(Resume, TheBestStepIsKeptAndPublished) {
  // The validation row gains at first from the tokens that it shares, and then loses to their
  // order.
  write("train.jsonl", R"({"input_ids": [5, 6, 7, 8, 5, 6, 7, 8]})");
  write("validation.jsonl", R"({"input_ids": [8, 7, 6, 5, 8, 7, 6, 5]})");
  const std::string flags =
      "--validation_file validation.jsonl --max_steps 12 --eval_steps 1 --learning_rate 0.02 "
      "--load_best_model_at_end ";
  train("whole", flags + "--save_steps 1");
  const Figures losses = logged("whole", "eval_loss");
  const int64_t best = std::ranges::min_element(losses) - losses.begin() + 1;
  ASSERT_LT(best, 10);
  const auto saved = [&](int64_t step) {
    return read_checkpoint(checkpoint_path(path("whole/checkpoints"), step)).adapter;
  };
  EXPECT_EQ(distance(adapter("whole"), saved(best)), 0);

  interrupt("whole", 10, "resumed");
  train("resumed", flags + "--save_total_limit 1");
  EXPECT_EQ(distance(adapter("resumed"), saved(best)), 0);
  EXPECT_THAT(files_in("resumed/checkpoints"),
              ElementsAre(checkpoint_path("", best), "step-000012.h5"));

  train("worst", flags + "--metric_for_best_model perplexity --greater_is_better");
  EXPECT_LE(
      distance(adapter("worst"), saved(std::ranges::max_element(losses) - losses.begin() + 1)),
      100 * exactly());
}

}  // namespace
}  // namespace shardtune::test
