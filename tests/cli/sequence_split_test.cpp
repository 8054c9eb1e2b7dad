// Splitting sequences over ranks changes what each rank holds, and never the result.

#include <numeric>

#include "cli/program.h"
#include "core/text.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;

class SequenceSplit : public Program {
 protected:
  // The rows have from 2 to 60 tokens, so seams fall anywhere and some members get none.
  SequenceSplit() {
    write("run.yaml", read_file(path("run.yaml")) +
                          "global_batch_size: 4\nmax_steps: 3\nlora_dropout: 0.1\nsave_steps: 1\n"
                          "validation_file: validation.jsonl\neval_steps: 3\n");
  }

  void expect_run_of_one_rank(const std::string& flags, int split, int ranks,
                              const Words& metrics = {}) const {
    SCOPED_TRACE(fmt::format("{} of {} ranks, {}", split, ranks, flags));
    fs::remove_all(path("split"));
    EXPECT_THAT(train("split", fmt::format("{} --sequence_split {}", flags, split), ranks).errors,
                HasSubstr(fmt::format("each split over {} ranks", split)));
    EXPECT_LT(distance(adapter("split"), adapter("one")), 10 * kReordered);
    for (const std::string& key : Words{"loss", "grad_norm", "eval_loss"} + metrics)
      EXPECT_LT(distance(logged("split", key), logged("one", key)), kReordered) << key;
  }

  // Even and uneven shares of the heads, with and without sharding and recompute.
  void expect_any_split_to_match(const std::string& flags, const Words& metrics = {}) const {
    train("one", flags);
    if (!on_gpu()) expect_run_of_one_rank(flags + " --sharding none", 2, 2, metrics);
    expect_run_of_one_rank(flags + " --sharding full --gradient_checkpointing", 3, 3, metrics);
  }

  void write_long_llama() const {
    Json config =
        Json::parse(read_file(source_path("configs/shapes/llama-3.1-8b/config.json")), "");
    config.set("max_position_embeddings", 1 << 21);
    write("long/config.json", config.dump());
  }
};

class EveryDecoder : public SequenceSplit, public testing::WithParamInterface<std::string> {};

TEST_P(EveryDecoder, GivesOneRanksAdapterUnderAnySplit) {
  const bool has_all_kinds_of_op = GetParam() == "gpt_oss" || GetParam() == "qwen3_5_moe_text";
  if (on_gpu() && !has_all_kinds_of_op) GTEST_SKIP() << "two families cover a GPU's part in it";
  expect_any_split_to_match("--model_name_or_path models/" + GetParam() +
                                (has_all_kinds_of_op ? " --router_aux_loss_coef 0.5" : ""),
                            {"eval_token_accuracy"});
}

INSTANTIATE_TEST_SUITE_P(, EveryDecoder,
                         testing::Values("llama", "mistral", "ministral3", "mixtral", "qwen2",
                                         "qwen3", "qwen3_moe", "qwen3_5", "qwen3_5_moe_text",
                                         "granite", "granitemoe", "smollm3", "gemma2", "gemma3",
                                         "gemma4", "gemma4_experts", "gpt_oss", "phi3", "gpt2",
                                         "gpt_neo", "opt"),
                         [](const auto& info) { return info.param; });

class EveryPreference : public SequenceSplit, public testing::WithParamInterface<std::string> {};

TEST_P(EveryPreference, GivesOneRanksAdapterUnderAnySplit) {
  if (on_gpu() && GetParam() != "dpo") GTEST_SKIP() << "they run the same ops";
  std::string pairs;
  for (const int length : {3, 40, 1, 17, 9, 26}) {
    std::vector<int> ids(length);
    std::iota(ids.begin(), ids.end(), 4);
    const std::vector<int> answer(ids.begin() + length / 2, ids.end());
    pairs += Json{{"prompt_ids", ids}, {"chosen_ids", answer}, {"rejected_ids", std::vector{9, 5}}}
                 .dump() +
             "\n";
  }
  write("train.jsonl", pairs);
  write("validation.jsonl", pairs);
  expect_any_split_to_match("--objective " + GetParam());
}

INSTANTIATE_TEST_SUITE_P(, EveryPreference,
                         testing::Values("dpo", "orpo", "simpo", "kto", "reward"),
                         [](const auto& info) { return info.param; });

TEST_F(SequenceSplit, WorksForGrpoWithEitherKindOfRatio) {
  if (on_gpu()) GTEST_SKIP() << "a GPU's samples depend on the batch";
  fs::create_symlink(source_path("tests/fixtures/grpo/reward.py"), path("reward"));
  const std::string prompts =
      "{\"prompt_ids\": [5, 6, 7, 8, 9, 10, 11], \"kind\": \"plain\"}\n"
      "{\"prompt_ids\": [12, 13], \"kind\": \"plain\"}\n";
  write("train.jsonl", prompts);
  write("validation.jsonl", prompts);
  for (const std::string level : {"token", "sequence"}) {
    fs::remove_all(path("one"));
    expect_any_split_to_match(
        "--objective grpo --reward_command ./reward --num_generations 4 --global_batch_size 8 "
        "--max_new_tokens 9 --beta 0.1 --num_iterations 2 --importance_sampling_level " +
            level,
        {"reward", "entropy"});
  }
}

TEST_F(SequenceSplit, WorksForADecoderThatClassifiesAndInEvalAndPredict) {
  if (on_gpu()) GTEST_SKIP() << "the same ops run for pairs";
  std::string rows;
  for (const int length : {3, 30, 11, 1, 22})
    rows +=
        Json{{"input_ids", std::vector(length, 4 + length)}, {"label", length % 2}}.dump() + "\n";
  write("train.jsonl", rows);
  write("validation.jsonl", rows);
  expect_any_split_to_match("--task sequence_classification --class_weights 1,3", {"eval_f1"});

  const std::string eval = "eval --adapter_name_or_path one/adapter --validation_file train.jsonl";
  EXPECT_NEAR(succeed(eval + " --sequence_split 2", 4).figure("eval_loss"),
              succeed(eval).figure("eval_loss"), kReordered);
  const std::string predict = "predict --adapter_name_or_path one/adapter --input_file train.jsonl";
  const auto chances = [&](const std::string& flags, int ranks) {
    Figures all;
    for (const JsonObject& row :
         column_of<JsonObject>(succeed(predict + flags, ranks), "probabilities"))
      all.push_back(row.get<double>("1"));
    return all;
  };
  EXPECT_LT(distance(chances(" --sequence_split 2", 2), chances("", 1)), kReordered);
}

TEST_F(SequenceSplit, WorksWithSeveralTeamsCutsPackingAndEveryKindOfAdapter) {
  for (const std::string adapter :
       {"--modules_to_save norm --lora_target_modules q_proj,v_proj,embed_tokens,lm_head",
        "--use_dora --lora_dropout 0"}) {
    const std::string flags = "--packing --max_length 64 --micro_batch_tokens 1 " + adapter;
    fs::remove_all(path("one"));
    train("one", flags);
    expect_run_of_one_rank(flags + " --sharding full", 2, 4);
    if (on_gpu()) break;
  }
}

TEST_F(SequenceSplit, LongRopeGoesByTheWholeSequence) {
  if (on_gpu()) GTEST_SKIP() << "the host chooses the frequencies";
  fs::copy(path("models/phi3"), path("long"));
  write("long/config.json", read_file(path("models/cases/phi3_long_rope/config.json")));
  expect_any_split_to_match("--model_name_or_path long");
}

TEST_F(SequenceSplit, ACheckpointResumesUnderAnyOtherSplit) {
  if (on_gpu()) GTEST_SKIP() << "a checkpoint holds nothing of the device";
  train("one");
  train("two", "--sequence_split 2", 2);
  EXPECT_THAT(succeed("eval two/config.yaml").errors, HasSubstr("sequence_split is 1, and not 2"));
  interrupt("two", 1, "again");
  train("again", "--sequence_split 2", 2);
  EXPECT_EQ(distance(adapter("again"), adapter("two")), 0);
  for (const int split : {1, 3}) {
    const std::string name = fmt::format("on-{}", split);
    interrupt("two", 1, name);
    train(name, fmt::format("--sequence_split {}", split), split);
    EXPECT_LT(distance(adapter(name), adapter("one")), kReordered) << split;
  }
}

TEST_F(SequenceSplit, TheTensorCoreKernelsTakeAMembersHeads) {
  if (!on_gpu()) GTEST_SKIP() << "it needs a GPU";
  for (const std::string model : {"llama", "qwen3_5"}) {
    // With fewer labels, fp16's first loss scale would overflow.
    const std::string flags =
        "--dtype auto --max_steps 1 --global_batch_size 11 --model_name_or_path models/" + model;
    train(model, flags);
    train(model + "-split", flags + " --sequence_split 2", 2);
    for (const char* key : {"loss", "grad_norm"})
      EXPECT_LT(distance(logged(model + "-split", key), logged(model, key)), 0.02) << model << key;
  }
}

TEST_F(SequenceSplit, ATeamCountsAsOneDeviceInTheBatch) {
  const auto steps = [&](const std::string& flags) {
    write("job.yaml", "model_name_or_path: models/llama\ntrain_file: train.jsonl\n");
    return succeed("plan job.yaml --json --per_device_train_batch_size 1 " + flags).figure("steps");
  };
  EXPECT_EQ(steps("--sequence_split 4"), steps(""));
  EXPECT_EQ(steps("--sequence_split 4 --world_size 8"), steps("--world_size 2"));
}

TEST_F(SequenceSplit, WhatCannotBeSplitIsRefused) {
  EXPECT_THAT(refusal("train run.yaml --sequence_split 2"),
              HasSubstr("sequence_split is 2, which does not divide the 1 rank(s)"));
  EXPECT_THAT(refusal("eval run.yaml --sequence_split 2"), HasSubstr("does not divide"));
  EXPECT_THAT(run("doctor --sequence_split 2").errors, HasSubstr("does not divide"));
  EXPECT_THAT(refusal("train run.yaml --sequence_split 0"), HasSubstr("at least 1"));
  for (const std::string model : {"t5", "bert --task token_classification"}) {
    EXPECT_THAT(refusal("plan --sequence_split 2 --model_name_or_path models/" + model),
                HasSubstr("it is for decoders"));
  }
  write("prompts.jsonl", "{\"prompt\": \"The\"}\n");
  EXPECT_THAT(succeed("predict run.yaml --input_file prompts.jsonl --sequence_split 2").errors,
              HasSubstr("sequence_split has no effect on generating"));
}

TEST_F(SequenceSplit, DoctorTimesATeamsExchanges) {
  if (on_gpu()) GTEST_SKIP() << "it would check every kernel again";
  EXPECT_THAT(
      succeed("doctor --sequence_split 2 --per_device_train_batch_size 1 --max_length 512", 2)
          .output,
      AllOf(HasSubstr("one team   all-to-all"), HasSubstr("at 256 tokens")));
}

TEST_F(SequenceSplit, ThePlanNamesTheSplitThatFitsAnExample) {
  write_long_llama();
  const std::string plan =
      "plan --json --device auto --dtype auto --gpu h100 --model_name_or_path long "
      "--per_device_train_batch_size 1 --max_length ";
  EXPECT_THAT(succeed(plan + "1000000 --world_size 8").errors,
              AllOf(HasSubstr("to keep examples this long, try sequence_split: 8, which needs"),
                    Not(HasSubstr("of host memory a rank"))));
  EXPECT_THAT(succeed(plan + "1000000 --world_size 12").errors,
              AllOf(HasSubstr("try sequence_split: 4,"), HasSubstr("of host memory a rank")));
  EXPECT_THAT(succeed(plan + "2000000").errors, HasSubstr("try sequence_split: 8 on 8 ranks"));
  for (const char* length : {"1000000", "2000000"})
    EXPECT_TRUE(succeed(plan + length + " --sequence_split 8").json().get<bool>("fits")) << length;
  EXPECT_THAT(succeed("plan --device auto --dtype auto --memory_limit 999GiB --model_name_or_path "
                      "long --max_length 600000")
                  .errors,
              AllOf(HasSubstr("cuDNN's attention can index, which is 524287"),
                    HasSubstr("try sequence_split: 2 on 2 ranks")));
  // Here it is the weights that do not fit.
  EXPECT_THAT(succeed(plan + "64 --memory_limit 4GiB").errors,
              AllOf(HasSubstr("does not fit"), Not(HasSubstr("sequence_split"))));
}

TEST_F(SequenceSplit, ASimulatedRankIsCreditedWithItsOwnTokens) {
  write_shape("shape", on_gpu() ? 8 : 2, on_gpu() ? 2048 : 256, 8192);
  const Result run = succeed(fmt::format(
      "bench --model_name_or_path shape --random_init --max_steps 1 --max_length {} {} "
      "--per_device_train_batch_size 1 --world_size 4 --sequence_split 4 --simulated_link_gbps 200",
      on_gpu() ? 8192 : 512, on_gpu() ? "--dtype auto" : ""));
  EXPECT_NEAR(run.figure("tokens_per_s") * run.figure("step_s"), on_gpu() ? 2048 : 128, 1);
  if (on_gpu()) return;  // There the plan allows for NCCL, which a simulation lacks.
  EXPECT_NEAR(run.figure("peak_memory_bytes") / run.figure("planned_memory_bytes"), 1, 0.03);
}

}  // namespace
}  // namespace shardtune::test
