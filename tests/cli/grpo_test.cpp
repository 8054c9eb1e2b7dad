// GRPO as a user meets it. trl_parity_test.cpp checks its loss and metrics.

#include <csignal>
#include <numeric>

#include "backend/backend.h"
#include "cli/program.h"
#include "core/text.h"
#include "support/stored_formats.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;

// See tests/fixtures/grpo/reward.py for the kinds.
std::string prompt_rows(const Words& kinds, int first_length = 12) {
  std::string rows;
  for (const std::string& kind : kinds) {
    std::vector<int> ids(first_length++);
    std::iota(ids.begin(), ids.end(), first_length);
    rows += Json{{"prompt_ids", ids}, {"kind", kind}}.dump() + "\n";
  }
  return rows;
}

class Grpo : public Program {
 protected:
  Grpo() {
    fs::copy(path("models/llama/"), path("model"));
    fs::copy(source_path("tests/fixtures/grpo/generation_config.json"), path("model"));
    fs::create_symlink(source_path("tests/fixtures/grpo/reward.py"), path("reward"));
    write("train.jsonl", prompt_rows({"plain", "flat", "plain", "plain", "void", "flat", "plain"}));
    write("validation.jsonl", prompt_rows({"plain", "flat", "plain"}, 20));
    write("run.yaml",
          "model_name_or_path: model\ntrain_file: train.jsonl\nobjective: grpo\nlora_r: 4\n"
          "reward_command: ./reward\nnum_generations: 4\nmax_completion_length: 8\n"
          "learning_rate: 0.003\nadam_epsilon: 0.0001\nlogging_steps: 1\n");
  }

  void write_program(const std::string& name, const std::string& script) const {
    write(name, "#!/bin/sh\n" + script + "\n");
    fs::permissions(path(name), fs::perms::owner_exec, fs::perm_options::add);
  }

  void write_task_of_small_letters() const {
    write("train.jsonl", "{\"prompt\": \"The fox\"}\n{\"prompt\": \"This film is\"}\n");
    write("validation.jsonl", "{\"prompt\": \"The dog\"}\n{\"prompt\": \"The sun is\"}\n");
    write("job.yaml",
          "model_name_or_path: models/llama\ntrain_file: train.jsonl\nobjective: grpo\n"
          "validation_file: validation.jsonl\nreward_funcs: pattern\nreward_pattern: '^ ?[a-z]'\n"
          "num_generations: 16\nmax_completion_length: 2\nlearning_rate: 0.01\nmax_steps: 40\n");
  }

  std::string completions(const std::string& run) const {
    return read_file(path(run) / "completions.jsonl");
  }

  void expect_same_run(const std::string& run, const std::string& other, double tolerance) const {
    EXPECT_EQ(completions(run), completions(other)) << run;
    EXPECT_LE(distance(adapter(run), adapter(other)), 10 * tolerance) << run;
    for (const char* metric : {"grad_norm", "reward", "entropy"})
      EXPECT_LE(distance(logged(run, metric), logged(other, metric)), tolerance) << run << metric;
  }
};

TEST_F(Grpo, TheHeldOutRewardRisesAndChoosesTheBestStep) {
  write_task_of_small_letters();
  const Result result =
      succeed("train job.yaml --eval_on_start --eval_steps 10 --load_best_model_at_end");
  const Figures rewards = logged("output", "eval_reward");
  EXPECT_LT(rewards.front(), 0.5);
  EXPECT_GT(rewards.back(), 0.85);
  EXPECT_THAT(result.errors,
              AllOf(HasSubstr("the best eval_reward was"), Not(HasSubstr("warning"))));
  EXPECT_EQ(logged("output", "eval_rewards/pattern/mean"), rewards);
  EXPECT_EQ(succeed("eval --adapter_name_or_path output --validation_file validation.jsonl")
                .figure("eval_reward"),
            std::ranges::max(rewards));
  EXPECT_THAT(succeed("predict --adapter_name_or_path output --input_file validation.jsonl "
                      "--max_new_tokens 2")
                  .output,
              testing::ContainsRegex("\"prediction\": ?\" ?[a-z]"));
}

TEST_F(Grpo, RanksShardingCutsAndRecomputeChangeNothingEvenWithFewerPromptsThanRanks) {
  const std::string flags =
      "--global_batch_size 8 --beta 0.1 --num_iterations 2 --lora_dropout 0.1 --temperature 0.8 "
      "--top_k 100 --validation_file validation.jsonl --max_steps 8 ";
  train("one", flags);
  train("cut", flags + "--micro_batch_tokens 1 --gradient_checkpointing true --cuda_graphs false");
  train("three", flags + "--sharding full --micro_batch_tokens as_given", 3);
  for (const char* other : {"cut", "three"}) {
    expect_same_run(other, "one", kReordered);
    for (const char* metric : {"eval_reward", "eval_entropy", "eval_loss"})
      EXPECT_LT(distance(logged(other, metric), logged("one", metric)), 10 * kReordered) << metric;
  }
  EXPECT_GT(logged("one", "kl").back(), 0);
  const std::string eval = "eval --adapter_name_or_path one --validation_file validation.jsonl";
  EXPECT_THAT(refusal(eval), HasSubstr("there is no reward"));
  EXPECT_EQ(succeed(eval + " --reward_command ./reward", 2).figure("eval_reward"),
            logged("one", "eval_reward").back());
}

TEST_F(Grpo, APromptIsComputedOnceAndLeavingOutGroupsWithNoSignalChangesNothing) {
  write("train.jsonl", prompt_rows({"plain", "flat", "plain", "plain", "plain", "flat", "plain"}));
  const std::string flags = "--global_batch_size 4 --shuffle false --num_iterations 2 ";
  train("plain", flags + "--share_prefixes false");
  train("shared", flags + "--share_prefixes true");
  train("sparse", flags + "--logging_steps 14");
  expect_same_run("shared", "plain", kReordered);
  EXPECT_LE(logged("shared", "computed_tokens")[0], logged("plain", "computed_tokens")[0] - 3 * 11);
  EXPECT_LT(distance(adapter("sparse"), adapter("plain")), 10 * kReordered);
  EXPECT_NEAR(logged("sparse", "frac_reward_zero_std")[0], 2.0 / 7, 1e-9);
}

TEST_F(Grpo, AResumeIsExactEvenBetweenTwoStepsOnTheSameCompletions) {
  const std::string flags =
      "--global_batch_size 8 --num_iterations 3 --max_steps 9 --save_steps 1 --logging_steps 2 "
      "--lora_dropout 0.1 --epsilon 0.01";
  train("whole", flags);
  for (const int step : {3, 5}) {
    const std::string name = fmt::format("from-{}", step);
    interrupt("whole", step, name);
    write(name + "/completions.jsonl", completions(name) + R"({"step": 1, "ind)");
    train(name, flags);
    expect_same_run(name, "whole", exactly());
  }
  EXPECT_GT(std::ranges::max(logged("whole", "clip_ratio/region_mean")), 0);
  EXPECT_THAT(refusal("train whole/config.yaml --temperature 0.5 --num_generations 2"),
              AllOf(HasSubstr("temperature: 0.5, was 1"), HasSubstr("num_generations: 2, was 4")));
}

TEST_F(Grpo, AStopSignalDuringSamplingLosesNothing) {
  if (on_gpu()) GTEST_SKIP() << "rounding on a GPU changes so long a text";
  // With one end token, sampling is nearly all of a step.
  const std::string flags =
      "--model_name_or_path models/llama --max_completion_length 300 --max_steps 6";
  Process process(command("train run.yaml --output_dir stopped " + flags));
  ASSERT_TRUE(eventually([&] { return contains(process.errors(), "step 1/"); }));
  ::kill(process.pid(), SIGTERM);
  ASSERT_EQ(process.wait(), 75) << process.errors();
  train("stopped", flags);
  train("whole", flags);
  expect_same_run("stopped", "whole", 0);
}

TEST_F(Grpo, ARewardThatFailsOnOneRankEndsTheRunWithACheckpointToGoOnFrom) {
  const std::string flags = " --max_steps 4 --reward_timeout 5 ";
  train("whole", flags, 2);
  const std::map<std::string, std::string> faults = {
      {"crash", "exit 3"}, {"silence", "sleep 60"}, {"chatter", "echo hello; sleep 60"}};
  for (const auto& [name, fault] : faults) {
    if (on_gpu() && name != "crash") continue;
    write_program(name + ".sh", fmt::format(R"(mkdir {0}.taken 2>/dev/null || exec ./reward
for step in 1 2; do read -r line; printf '%s\n' "$line" | ./reward; done; read -r line; {1})",
                                            name, fault));
    const Result result = run(
        fmt::format("train run.yaml --output_dir {0} --reward_command ./{0}.sh{1}", name, flags),
        2);
    EXPECT_EQ(result.status, 1) << result.errors;
    EXPECT_EQ(count_occurrences(result.errors, "error: "), 1) << result.errors;
    EXPECT_THAT(result.errors, AllOf(HasSubstr(name + ".sh"), HasSubstr("step 2 is saved")));
    EXPECT_THAT(files_in(name + "/checkpoints"), ElementsAre("step-000002.h5"));
    train(name, flags, 2);
    expect_same_run(name, "whole", exactly());
  }
}

TEST_F(Grpo, ARunWithNoSignalWarnsEarlyAndOnceAndIsNotBroken) {
  write("train.jsonl", prompt_rows({"flat", "void", "flat"}));
  const std::string errors = train("flat", "--max_steps 12 --logging_steps 5").errors;
  EXPECT_EQ(count_occurrences(errors, "warning: "), 1) << errors;
  EXPECT_LT(errors.find("no signal"), errors.find("step 5/"));
  EXPECT_THAT(logged("flat", "grad_norm"), ElementsAre(0, 0, 0));
  EXPECT_THAT(logged("flat", "groups/no_signal_ratio"), ElementsAre(1, 1, 1));
  const JsonObject row = lines_in(completions("flat")).front();
  EXPECT_EQ(row.get<int64_t>("step"), 5);
  EXPECT_EQ(row.get<double>("advantage"), 0);

  write("train.jsonl", prompt_rows({"plain"}));
  EXPECT_THAT(train("cut",
                    "--model_name_or_path models/llama --max_completion_length 1 "
                    "--mask_truncated_completions")
                  .errors,
              HasSubstr("no completion ends within max_completion_length"));
}

TEST_F(Grpo, RewardsThatAreAllNullHaveNoMeanInTheLog) {
  if (on_gpu()) GTEST_SKIP() << "nothing here depends on the device";
  write("train.jsonl", prompt_rows({"void"}));
  EXPECT_THAT(
      train("run", "--max_steps 1 --validation_file train.jsonl").errors,
      AllOf(HasSubstr(" reward none"), HasSubstr("eval_reward none"), Not(HasSubstr("nan"))));
}

TEST_F(Grpo, InFp16AndFp8TheRewardRisesAndTheSamplerStaysNearTheTrainer) {
  if (!on_gpu()) GTEST_SKIP() << "needs a GPU";
  write_task_of_small_letters();
  // The gaps are some roundings of a logit: fp16 has 10 bits after the point, and e4m3 has 3.
  for (const auto& [dtype, gap] : {std::pair{"fp16", 0.01}, {"bf16 --fp8", 0.25}}) {
    const std::string name(dtype, 4);
    if (name == "bf16" && describe_gpu(0).compute_capability != 90) continue;
    succeed(fmt::format(
        "train job.yaml --eval_on_start --eval_steps 40 --beta 0.001 --output_dir {} --dtype {}",
        name, dtype));
    EXPECT_LT(logged(name, "eval_reward").front(), 0.5) << dtype;
    EXPECT_GT(logged(name, "eval_reward").back(), 0.85) << dtype;
    EXPECT_LT(std::ranges::max(logged(name, "sampling/sampling_logp_difference/mean")), gap)
        << dtype;
  }
}

TEST_F(Grpo, GroupsWithNoSignalAreCountedWhateverScalesTheRewards) {
  if (on_gpu()) GTEST_SKIP() << "nothing here depends on the device";
  write("train.jsonl", prompt_rows({"flat", "void", "plain", "flat"}));
  train("run", "--scale_rewards batch");
  EXPECT_THAT(logged("run", "groups/no_signal_ratio"), ElementsAre(0.75));
}

TEST_F(Grpo, ACommandGetsAColumnEvenWhereNoRowOfItsBatchHasIt) {
  if (on_gpu()) GTEST_SKIP() << "nothing here depends on the device";
  write("train.jsonl", R"({"prompt_ids": [5, 6]})"
                       "\n" +
                           prompt_rows({"flat"}));
  train("run", "--global_batch_size 4 --shuffle false");
  EXPECT_THAT(logged("run", "groups/no_signal_ratio"), ElementsAre(0, 1));
}

TEST_F(Grpo, RowsWithAnEmptyAnswerAreCounted) {
  if (on_gpu()) GTEST_SKIP() << "nothing here depends on the device";
  write("rows.csv", "prompt,answer\nThe fox,4\nThe dog,\nThe sun,\n");
  const std::string preview = "preview run.yaml --train_file rows.csv";
  EXPECT_THAT(succeed(preview + " --reward_funcs number_match").errors,
              HasSubstr("2 of 3 rows were found with an empty `answer`"));
  EXPECT_THAT(succeed(preview).errors, Not(HasSubstr("empty")));
}

TEST_F(Grpo, PredictReadsAQuestionAsTrainingDid) {
  if (on_gpu()) GTEST_SKIP() << "nothing here depends on the device";
  write("train.jsonl", R"({"question": "Who?", "kind": "plain"})");
  write("chat.jsonl", R"({"messages": [{"role": "user", "content": "Who?"}]})");
  train("run");
  for (const std::string model : {"--adapter_name_or_path run", "--model_name_or_path model"}) {
    const std::string predict = "predict --logprobs --max_new_tokens 3 " + model + " --input_file ";
    EXPECT_EQ(succeed(predict + "train.jsonl").output, succeed(predict + "chat.jsonl").output);
  }
}

TEST_F(Grpo, EvalWritesTheCompletionsThatItScored) {
  if (on_gpu()) GTEST_SKIP() << "nothing here depends on the device";
  write("rows.jsonl", R"({"prompt": "The fox", "id": "a", "answer": 4, "kind": "plain"}
{"prompt": "The dog", "id": "b", "kind": "plain"})");
  const Result result =
      succeed("eval run.yaml --validation_file rows.jsonl --predictions_file out.jsonl", 2);
  const std::vector<JsonObject> lines = lines_in(read_file(path("out.jsonl")));
  ASSERT_EQ(lines.size(), 8);
  double sum = 0;
  for (const JsonObject& line : lines) sum += line.get<double>("reward");
  EXPECT_NEAR(sum / 8, result.figure("eval_reward"), 1e-9);
  EXPECT_EQ(lines[0].get<int64_t>("reference"), 4);
  EXPECT_FALSE(lines[5].has("reference"));
  EXPECT_EQ(lines[5].get<std::string>("id"), "b");
  EXPECT_EQ(lines[5].get<int64_t>("sample"), 1);
  const auto is_letter = [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; };
  EXPECT_EQ(std::ranges::count_if(lines[5].get<std::string>("prediction"), is_letter),
            4 * lines[5].get<JsonObject>("rewards").get<double>("letters"));
}

TEST_F(Grpo, ARunThatDivergesWritesNoAdapter) {
  const Result result = run("train run.yaml --learning_rate 1e4 --max_steps 40 --num_iterations 2");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.errors, HasSubstr("lower learning_rate"));
  EXPECT_FALSE(fs::exists(path("output/adapter")));
}

TEST_F(Grpo, TheSamplerAndTheTrainerAgreeForEveryDecoderFamilyAndStoredFormat) {
  fs::create_directory_symlink(stored_format_path(""), path("formats"));
  Words bases;
  for (const char* model :
       {"qwen3_5", "gemma2", "gpt_oss", "gemma3", "gemma4", "gemma4_experts", "gpt2", "gpt_neo",
        "granitemoe", "ministral3", "mistral --quantization int8", "opt", "phi3",
        "qwen2 --use_dora", "qwen3 --modules_to_save lm_head", "qwen3_moe", "qwen3_5_moe_text",
        "smollm3", "mixtral --router_aux_loss_coef 0.01"})
    bases.push_back(std::string("models/") + model);
  for (const char* format : kStoredFormats) bases.push_back(std::string("formats/") + format);
  if (on_gpu()) bases.resize(3);
  write("train.jsonl", prompt_rows({"plain", "plain"}, 5));
  for (const std::string& base : bases) {
    train("run",
          "--resume_from_checkpoint none --overwrite_output_dir --max_steps 2 --temperature 0.7 "
          "--beta 0.1 --model_name_or_path " +
              base);
    EXPECT_LT(logged("run", "sampling/sampling_logp_difference/max").back(), 1e-3) << base;
    EXPECT_LE(logged("run", "kl").front(), exactly()) << base;
    EXPECT_GT(logged("run", "kl").back(), 0) << base;
  }
}

TEST_F(Grpo, ThePlanCountsTheCacheAndTheBenchmarkSplitsItsStep) {
  write_shape("shape", on_gpu() ? 8 : 3, on_gpu() ? 2048 : 256, 8192);
  const std::string flags = fmt::format(
      " --objective grpo --model_name_or_path shape --prompt_length {0} "
      "--max_completion_length {0} --num_generations 4 --global_batch_size 8",
      on_gpu() ? 128 : 16);
  const Result bench = succeed("bench --random_init --max_steps 1" + flags);
  const auto planned = succeed("plan --json" + flags).json().get<JsonObject>("bytes_per_rank");
  EXPECT_NEAR(bench.figure("peak_memory_bytes") / planned.get<double>("total"), 1, 0.03);
  EXPECT_GT(bench.figure("grad_norm"), 0);
  EXPECT_GT(bench.figure("sampling_s"), 0);
  EXPECT_GT(bench.figure("training_s"), 0);
}

TEST_F(Grpo, APromptIsNeverCutAndRowsAndKeysThatDoNotFitAreRefused) {
  write("rows.jsonl", R"({"prompt": "The fox", "answer": "4"}
{"prompt": "The quick brown fox jumps over the lazy dog, and then the dog sleeps.", "answer": "5"}
{"prompt": [{"role": "user", "content": "Hi"}], "answer": "6"})");
  const Result shown = succeed("preview run.yaml --train_file rows.jsonl --max_length 28");
  EXPECT_THAT(shown.output, AllOf(HasSubstr("The fox⟦4 completions of up to 8 tokens⟧"),
                                  HasSubstr(R"({"answer":"6"})"), Not(HasSubstr("quick"))));
  EXPECT_THAT(shown.errors, HasSubstr("since a prompt is never cut"));

  write("chats.jsonl", R"({"messages": [{"role": "user", "content": "Hi"},)"
                       R"({"role": "assistant", "content": "Hello"}]})");
  write("pairs.jsonl", R"({"chosen": "The fox", "rejected": "The dog"})");
  const std::map<std::string, std::string> refusals = {
      {"--train_file chats.jsonl", "set objective: sft"},
      {"--train_file pairs.jsonl", "set objective: dpo"},
      {"--objective sft", "set objective: grpo"},
      {"--objective sft --train_file rows.jsonl", "set objective: grpo"},
      {"--per_device_train_batch_size 6", "no multiple of num_generations (4)"},
      {"--num_generations 1", "at least 2"},
      {"--num_iterations 1.5", "a whole number"},
      {"--loss_type ipo", "one of dapo, grpo, dr_grpo"},
      {"--temperature 0", "temperature above 0"},
      {"--packing", "packing does not apply"},
      {"--ref_adapter model", "beta is 0"},
      {"--validation_file validation.jsonl --load_best_model_at_end --metric_for_best_model "
       "eval_rewards/digits/mean",
       "eval_rewards/letters/mean"}};
  for (const auto& [flags, cause] : refusals) {
    if (on_gpu()) break;
    EXPECT_THAT(refusal("train run.yaml " + flags), HasSubstr(cause));
  }
}

}  // namespace
}  // namespace shardtune::test
