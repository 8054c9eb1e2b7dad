// Preference training as a user meets it: its reference model, evaluation, resuming and memory.

#include <cmath>
#include <numbers>

#include "backend/backend.h"
#include "cli/program.h"
#include "core/random.h"
#include "support/stored_formats.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;
using std::numbers::ln2;

// The chosen answers have low ids and the rejected ones high, so there is a preference to learn.
std::string pair_rows(int count, uint64_t seed) {
  uint64_t drawn = 0;
  const auto ids = [&](int64_t lowest, int64_t spread, int64_t longest) {
    std::vector<int64_t> made(1 + random_bits(seed, drawn++) % longest);
    for (int64_t& id : made)
      id = lowest + static_cast<int64_t>(random_bits(seed, drawn++) % spread);
    return made;
  };
  std::string rows;
  while (count-- > 0) {
    const Json row{{"prompt_ids", ids(4, 24, 20)},
                   {"chosen_ids", ids(4, 8, 12)},
                   {"rejected_ids", ids(20, 8, 12)}};
    rows += row.dump() + "\n";
  }
  return rows;
}

class Preferences : public Program {
 protected:
  Preferences() {
    write("answers.jsonl", read_file(path("train.jsonl")));
    write("train.jsonl", pair_rows(11, 0));
    write("validation.jsonl", pair_rows(7, 1));
  }

  Result evaluate(const std::string& run, const std::string& flags = "", int ranks = 1) const {
    return succeed(
        fmt::format("eval --adapter_name_or_path {}/adapter --validation_file validation.jsonl {}",
                    run, flags),
        ranks);
  }
};

class EachObjective : public Preferences, public testing::WithParamInterface<std::string> {
 protected:
  const std::string objective = " --objective " + GetParam();
  const std::string further_metric = GetParam() == "reward" ? "min_reward" : "rewards/margins";
};
INSTANTIATE_TEST_SUITE_P(, EachObjective, testing::Values("dpo", "orpo", "simpo", "kto", "reward"),
                         [](const auto& info) { return info.param; });

TEST_P(EachObjective, OneRankAndThreeWithAnyAccumulationGiveTheSameAdapter) {
  const std::string flags = objective +
                            " --global_batch_size 5 --lora_dropout 0.1 --validation_file "
                            "validation.jsonl --eval_on_start --micro_batch_tokens as_given";
  train("one", flags + " --per_device_train_batch_size 5");
  train("cut", flags + " --per_device_train_batch_size 2 --cuda_graphs false");
  train("three", flags + " --per_device_train_batch_size 1 --sharding full", 3);
  for (const char* other : {"cut", "three"}) {
    EXPECT_LT(distance(adapter(other), adapter("one")), 10 * kReordered) << other;
    EXPECT_LT(distance(logged(other, "loss"), logged("one", "loss")), kReordered) << other;
    EXPECT_LT(distance(logged(other, "eval_loss"), logged("one", "eval_loss")), kReordered)
        << other;
  }
  const Figures losses = logged("one", "eval_loss");
  EXPECT_LT(losses.back(), losses.front());
  // `eval` takes the objective from the adapter.
  EXPECT_NEAR(evaluate("one", "", 2).figure("eval_loss"), losses.back(), kReordered);
}

TEST_P(EachObjective, AResumeIsExactEvenBetweenTwoLoggedRows) {
  const std::string flags =
      objective + " --max_steps 6 --save_steps 2 --logging_steps 3 --lora_dropout 0.1";
  train("whole", flags);
  interrupt("whole", 2, "resumed");
  train("resumed", flags);
  EXPECT_LE(distance(adapter("resumed"), adapter("whole")), exactly());
  for (const std::string& metric : {std::string("loss"), further_metric})
    EXPECT_LE(distance(logged("resumed", metric), logged("whole", metric)), exactly()) << metric;
}

TEST_P(EachObjective, EveryDecoderFamilyAndStoredFormatLearns) {
  fs::create_directory_symlink(stored_format_path(""), path("formats"));
  Words bases = {"models/gemma3",
                 "models/gpt2",
                 "models/gpt_neo",
                 "models/mistral --quantization int8",
                 "models/ministral3",
                 "models/opt",
                 "models/phi3",
                 "models/smollm3",
                 "models/qwen2 --quantization fp4",
                 "models/qwen3 --quantization none"};
  for (const char* model : {"gemma2", "gemma4", "gemma4_experts", "gpt_oss", "granitemoe",
                            "mixtral", "qwen3_moe", "qwen3_5", "qwen3_5_moe_text"})
    bases.push_back(std::string("models/") + model);
  for (const char* format : kStoredFormats) bases.push_back(std::string("formats/") + format);
  // Starting a GPU takes seconds, and objectives share all that depends on the base.
  if (on_gpu() && GetParam() != "dpo") bases.resize(1);
  for (const std::string& base : bases) {
    train("run", objective +
                     " --resume_from_checkpoint none --overwrite_output_dir --max_steps 3 "
                     "--learning_rate 3e-4 --global_batch_size 22 --model_name_or_path " +
                     base);
    EXPECT_LT(logged("run", "loss").back(), logged("run", "loss").front()) << base;
  }
}

TEST_P(EachObjective, ThePlanIsWithinThreePercentOfThePeak) {
  write_shape("shape", on_gpu() ? 8 : 3, on_gpu() ? 2048 : 256, 8192);
  const std::string flags =
      objective +
      fmt::format(" --model_name_or_path shape --max_length {} --per_device_train_batch_size 2",
                  on_gpu() ? 2048 : 128);
  const Result bench = succeed("bench --random_init --max_steps 1 --prompt_length 16" + flags);
  const auto planned = succeed("plan --json" + flags).json().get<JsonObject>("bytes_per_rank");
  EXPECT_NEAR(bench.figure("peak_memory_bytes") / planned.get<double>("total"), 1, 0.03);
  EXPECT_EQ(bench.figure("skipped_steps"), 0);
}

TEST_F(Preferences, TheReferenceModelCostsOneAdapterAndNoSecondBase) {
  const auto bytes = [&](const std::string& objective, const char* part) {
    return succeed("plan run.yaml --json --objective " + objective)
        .json()
        .get<JsonObject>("bytes_per_rank")
        .get<double>(part);
  };
  EXPECT_EQ(bytes("dpo", "base_weights"), bytes("simpo", "base_weights"));
  EXPECT_GT(bytes("dpo", "adapters"), bytes("simpo", "adapters"));
  EXPECT_LE(bytes("dpo", "adapters"), 1.5 * bytes("simpo", "adapters"));
}

TEST_F(Preferences, ANewAdaptersFirstLossIsLn2) {
  Words settings = {"", "--lora_dropout 0.3", "--modules_to_save lm_head,embed_tokens",
                    "--gradient_checkpointing true --lora_r 40",
                    "--model_name_or_path models/qwen3_5_moe_text --lora_dropout 0.3"};
  if (on_gpu()) {
    write_shape("shape", 4, 1024, 8192);
    const int capability = describe_gpu(0).compute_capability;
    Words precisions = {"fp16"};
    if (capability >= 80) precisions.emplace_back("bf16");
    if (capability == 90)
      precisions = precisions + Words{"bf16 --fp8", "bf16 --fp8 --lora_dropout 0.3"};
    settings.emplace_back("--model_name_or_path models/qwen3_5_moe_text --dtype fp16");
    for (const std::string& precision : precisions)
      settings.push_back("--model_name_or_path shape --random_init --dtype " + precision);
  }
  for (const std::string& flags : settings) {
    train("run",
          "--objective dpo --max_steps 3 --resume_from_checkpoint none --overwrite_output_dir " +
              flags);
    EXPECT_NEAR(logged("run", "loss").at(0), ln2, 1e-6) << flags;
    EXPECT_NE(logged("run", "rewards/margins").at(2), 0) << flags;
  }
  train("kto", "--objective kto --max_steps 1");
  EXPECT_THAT(logged("kto", "loss"), ElementsAre(0.5));
}

TEST_F(Preferences, LabelSmoothingMixesInTheLossOfTheOppositePreference) {
  write("train.jsonl", pair_rows(1, 0));
  train("run", "--objective dpo --label_smoothing 0.2 --max_steps 3");
  const double margin = logged("run", "rewards/margins").back();
  ASSERT_GT(margin, 0.1);
  EXPECT_NEAR(logged("run", "loss").back(),
              0.8 * std::log1p(std::exp(-margin)) + 0.2 * std::log1p(std::exp(margin)), 1e-6);
  EXPECT_THAT(refusal("train run.yaml --objective dpo --loss_type hinge --label_smoothing 0.2"),
              HasSubstr("label_smoothing does not apply to loss_type: hinge"));
}

TEST_F(Preferences, EvalUsesTheReferenceThatTheRunHadOrSaysThatItIsGone) {
  train("sft", "--train_file answers.jsonl");
  train("dpo",
        "--objective dpo --beta 0.3 --adapter_name_or_path sft/adapter --validation_file "
        "validation.jsonl");
  EXPECT_NEAR(logged("dpo", "loss").at(0), ln2, 1e-5);
  EXPECT_EQ(adapter("dpo").info->ref_adapter, fs::canonical(path("sft/adapter")));
  const double loss = logged("dpo", "eval_loss").back();
  EXPECT_NEAR(evaluate("dpo").figure("eval_loss"), loss, kReordered);
  EXPECT_GT(std::abs(evaluate("dpo", "--ref_adapter none").figure("eval_loss") - loss), 0.01);

  fs::rename(path("sft"), path("moved"));
  train("sft", "--train_file answers.jsonl --seed 1");
  EXPECT_THAT(refusal("eval --adapter_name_or_path dpo/adapter --validation_file validation.jsonl"),
              HasSubstr("is no longer the reference"));
  EXPECT_NEAR(evaluate("dpo", "--ref_adapter moved").figure("eval_loss"), loss, kReordered);
  // Neither predicting nor merging needs it.
  succeed(
      "predict --adapter_name_or_path dpo/adapter --input_file answers.jsonl --max_new_tokens 2");
  succeed("merge --adapter_name_or_path dpo/adapter --to merged");
}

TEST_F(Preferences, ARunKeepsItsReferenceWhenItsOwnAdapterReplacesIt) {
  const std::string flags = "--objective dpo --lr_scheduler_type constant --adapter_name_or_path ";
  train("sft", "--train_file answers.jsonl");
  train("apart", flags + "sft/adapter --max_steps 4");
  fs::create_directory(path("own"));
  fs::copy(path("sft/adapter"), path("own/adapter"));
  train("own", flags + "own/adapter --max_steps 2 --overwrite_output_dir");
  train("own",
        flags + "own/adapter --max_steps 4 --resume_from_checkpoint own/checkpoints/step-000002.h5",
        2);
  EXPECT_LT(distance(logged("own", "loss"), logged("apart", "loss")), 10 * kReordered);
  fs::rename(path("own"), path("moved"));
  EXPECT_NEAR(evaluate("moved").figure("eval_loss"), evaluate("apart").figure("eval_loss"),
              10 * kReordered);
}

TEST_F(Preferences, ACheckpointResumesAndIsScoredWithoutTheFolderOfItsReference) {
  train("sft", "--train_file answers.jsonl");
  train("other", "--train_file answers.jsonl --lora_r 2");
  const std::string flags = "--objective dpo --max_steps 4 --save_steps 2 ";
  train("started", flags + "--adapter_name_or_path sft");
  train("named", flags + "--ref_adapter other");
  const double loss = evaluate("named").figure("eval_loss");
  fs::remove_all(path("sft"));
  fs::remove_all(path("other"));

  for (const std::string run : {"started", "named"}) {
    train(run + "_again",
          fmt::format("{} --resume_from_checkpoint {}/checkpoints/step-000002.h5", flags, run));
    EXPECT_EQ(adapter(run + "_again").tensors, adapter(run).tensors) << run;
  }
  EXPECT_NEAR(succeed("eval --checkpoint named/checkpoints/step-000004.h5 --validation_file "
                      "validation.jsonl")
                  .figure("eval_loss"),
              loss, kReordered);
}

TEST_F(Preferences, TrlsNameForTokenAccuracyChoosesTheBestStepOfAnyObjectiveThatHasIt) {
  const std::string flags =
      "--validation_split 0.3 --load_best_model_at_end --metric_for_best_model mean_token_accuracy";
  EXPECT_THAT(train("dpo", flags + " --objective dpo").errors,
              HasSubstr("the best eval_mean_token_accuracy was"));
  EXPECT_THAT(train("sft", flags + " --train_file answers.jsonl").errors,
              HasSubstr("the best eval_token_accuracy was"));
}

TEST_F(Preferences, AKtoStepWithOneKindOfAnswerShowsNoFigureForTheOther) {
  const std::string row = R"({"prompt_ids": [5], "completion_ids": [6], "label": true})";
  write("train.jsonl", row + "\n" + row);
  EXPECT_THAT(train("kto", "--objective kto --max_steps 1").errors,
              AllOf(HasSubstr("rewards/chosen"), Not(HasSubstr("rewards/rejected"))));
}

TEST_F(Preferences, ARewardModelStartsFromASupervisedAdapterAndPredictsItsScores) {
  write("validation.jsonl",
        R"({"prompt": "This film is", "chosen": " good.", "rejected": " bad."})");
  write("texts.jsonl", R"({"text": "This film is good."}
{"prompt": "This film is", "completion": " bad."})");
  train("sft", "--train_file answers.jsonl");
  train("reward", "--objective reward --adapter_name_or_path sft/adapter");
  EXPECT_EQ(adapter("reward").config.task_type, "SEQ_CLS");

  const std::string lines =
      succeed("predict --adapter_name_or_path reward/adapter --input_file texts.jsonl").output;
  const auto score = [&](size_t from) {
    return JsonObject::parse(lines.substr(from, lines.find('\n', from) - from), "")
        .get<double>("prediction");
  };
  EXPECT_NEAR(score(0) - score(lines.find('\n') + 1), evaluate("reward").figure("eval_margin"),
              kReordered);
}

TEST_F(Preferences, WhatCannotWorkIsRefusedAndWhatIsUnusedIsNamed) {
  EXPECT_THAT(refusal("train run.yaml"), HasSubstr("set objective: dpo"));
  EXPECT_THAT(refusal("train run.yaml --objective dpo --train_file answers.jsonl"),
              HasSubstr("set objective: sft"));
  EXPECT_THAT(refusal("train run.yaml --objective kto --global_batch_size 1"),
              HasSubstr("a global batch of at least 2"));
  EXPECT_THAT(refusal("train run.yaml --objective dpo --model_name_or_path models/t5"),
              HasSubstr("needs a decoder-only language model"));
  EXPECT_THAT(refusal("train run.yaml --objective dpo --task token_classification"),
              HasSubstr("remove task"));
  EXPECT_THAT(refusal("train run.yaml --objective dpo --loss_type simpo"),
              HasSubstr("expected one of sigmoid, hinge, ipo, robust"));
  EXPECT_THAT(train("orpo", "--objective orpo --simpo_gamma 1 --ref_adapter none").errors,
              AllOf(HasSubstr("simpo_gamma has no effect on the objective orpo"),
                    HasSubstr("ref_adapter has no effect")));
}

TEST_F(Preferences, AnObjectivesKeysAndRateAreWrittenOnlyForItsRuns) {
  succeed(
      "train --model_name_or_path models/llama --train_file train.jsonl --rl dpo --output_dir dpo");
  EXPECT_THAT(read_file(path("dpo/config.yaml")),
              AllOf(HasSubstr("\nbeta: 0.1\n"), HasSubstr("\nlearning_rate: 1.0e-05\n"),
                    Not(HasSubstr("simpo_gamma"))));
  EXPECT_THAT(refusal("train dpo/config.yaml --beta 0.2"), HasSubstr("beta: 0.2, was 0.1"));
  train("sft", "--train_file answers.jsonl");
  EXPECT_THAT(read_file(path("sft/config.yaml")), Not(HasSubstr("\nbeta:")));
}

}  // namespace
}  // namespace shardtune::test
