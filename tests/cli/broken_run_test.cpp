// A run whose weights are damaged, or have diverged, never passes as good.

#include <cmath>

#include "cli/program.h"
#include "io/weights/safetensors.h"
#include "io/weights/tensor_file.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;

using BrokenRun = Program;

TEST_F(BrokenRun, ABaseTensorThatIsNotFiniteIsNamedAsItLoads) {
  const Path good = source_path("tests/fixtures/models/llama");
  fs::copy(good, path("damaged"));
  for (const char* name : {"model.norm.weight", "model.embed_tokens.weight",
                           "model.layers.1.mlp.up_proj.weight", "lm_head.weight"}) {
    std::vector<NamedTensor> tensors = read_tensors(good / "model.safetensors");
    NamedTensor& tensor = *std::ranges::find(tensors, name, &NamedTensor::name);
    const float bad = tensor.shape.size() == 1 ? INFINITY : NAN;
    from_float(&bad, 1, tensor.dtype,
               &tensor.bytes.at(tensor.bytes.size() - size_of(tensor.dtype)));
    write_safetensors(path("damaged/model.safetensors"), tensors);
    EXPECT_THAT(refusal("train run.yaml --quantization none --model_name_or_path damaged"),
                HasSubstr(std::string(name) + " holds NaN or infinite values"));
  }
}

TEST_F(BrokenRun, OneThatDivergesWritesNoAdapterHoweverOftenItIsRun) {
  // The first breaks the weights in its last steps, the second long before its end.
  for (const auto& [steps, ranks] : {std::pair(8, 2), {18, 1}}) {
    fs::remove_all(path("output"));
    const std::string line = fmt::format(
        "train run.yaml --learning_rate 1e6 --weight_decay 0.01 --max_steps {} --save_steps 1 "
        "--save_total_limit 1",
        steps);
    for (int attempt = 0; attempt < 3; ++attempt) {
      const Result result = run(line, ranks);
      EXPECT_EQ(result.status, 1) << result.errors;
      EXPECT_THAT(result.errors, HasSubstr("lower learning_rate"));
      EXPECT_FALSE(fs::exists(path("output/adapter")));
    }
    EXPECT_TRUE(fs::exists(path("output/checkpoints/step-000001.h5")))
        << "broken checkpoints displace no earlier one";
  }
}

TEST_F(BrokenRun, WhatItLeavesBehindDoesNotPassAsGoodEither) {
  run("train run.yaml --learning_rate 1e30 --warmup_steps 0 --max_steps 18 --save_steps 5");
  for (const char* command :
       {"export --to exported --checkpoint", "merge --to merged --checkpoint"}) {
    EXPECT_THAT(run(fmt::format("{} output/checkpoints/step-000005.h5", command)).errors,
                HasSubstr("may have diverged"));
  }
  const Result result =
      run("eval --adapter_name_or_path exported --validation_file validation.jsonl");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.errors, HasSubstr("the loss is not finite"));
}

TEST_F(BrokenRun, TheLastUpdateIsTriedThoughNoStepFollowsIt) {
  const Result result = run("train run.yaml --learning_rate 1e30 --max_steps 1 --warmup_steps 0");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.errors, HasSubstr("the weights of the last step are broken"));
  EXPECT_FALSE(fs::exists(path("output/adapter")));
}

TEST_F(BrokenRun, OneWhoseGradientHasDiedIsStopped) {
  const Result result = run("train run.yaml --learning_rate 1e6 --weight_decay 0 --max_steps 200");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.errors, HasSubstr("its gradient is exactly 0"));
  EXPECT_LT(logged("output", "loss").size(), 20);
}

TEST_F(BrokenRun, OneWhoseLossHasSoaredWritesNoAdapter) {
  const std::string flags =
      "--modules_to_save lm_head --max_steps 3 --warmup_steps 0 --learning_rate ";
  for (int attempt = 0; attempt < 2; ++attempt) {
    const Result wild = run("train run.yaml " + flags + "3");
    EXPECT_EQ(wild.status, 1);
    EXPECT_THAT(wild.errors, HasSubstr("the loss has risen"));
    EXPECT_FALSE(fs::exists(path("output/adapter")));
  }
  EXPECT_THAT(succeed("export --checkpoint output --to anyway").errors,
              HasSubstr("may have diverged"));
  EXPECT_THAT(train("calm", flags + "0.001").errors, Not(HasSubstr("diverged")));
}

TEST_F(BrokenRun, SoaredWeightsDisplaceNoSoundOnesAndAreNamedWhenTheyAreTheBest) {
  const Result result = train(
      "wild",
      "--modules_to_save lm_head --max_steps 6 --warmup_steps 0 --learning_rate 3 --save_steps 3 "
      "--eval_steps 3 --validation_file validation.jsonl --metric_for_best_model eval_loss "
      "--load_best_model_at_end --greater_is_better false --lr_scheduler_type constant");
  EXPECT_THAT(result.errors, HasSubstr("far above the first step's"));

  const std::string flags = "--modules_to_save lm_head --save_total_limit 1 --save_steps 1 ";
  train("output", flags + "--max_steps 2");
  const std::string sound = "output/checkpoints/step-000002.h5";
  EXPECT_EQ(run("train run.yaml " + flags +
                "--max_steps 8 --learning_rate 3 --resume_from_checkpoint " + sound)
                .status,
            1);
  EXPECT_TRUE(fs::exists(path(sound)));
}

TEST_F(BrokenRun, AFirstLossThatWasLowByChanceFailsNoRun) {
  const auto rows = [](int count, const char* label) {
    std::string all;
    while (count-- > 0) all += fmt::format("{{\"input_ids\": [5, 6], \"label\": {}}}\n", label);
    return all;
  };
  const std::string flags = "--task sequence_classification --num_labels 1 --shuffle false ";
  // Learning the usual label spoils the first row.
  write("train.jsonl", rows(1, "0.1") + rows(8, "9.5"));
  EXPECT_THAT(
      train("few", flags + "--global_batch_size 1 --max_steps 9 --learning_rate 0.03").errors,
      HasSubstr("the loss has risen"));

  write("train.jsonl", rows(32, "0.1") + rows(160, "9.5"));
  train("grown", flags + "--learning_rate 1e-9 --global_batch_size 32 --max_steps 1");
  EXPECT_THAT(train("grown", flags + "--learning_rate 1e-9 --global_batch_size 64 --max_steps 3 "
                                     "--resume_from_checkpoint grown/checkpoints/step-000001.h5")
                  .errors,
              HasSubstr("the loss has risen"));
}

TEST_F(BrokenRun, OneWhoseLastRowsAreOnlyHarderGetsAWarning) {
  const std::string easy = Json{{"input_ids", std::vector(40, 5)}}.dump() + "\n";
  const std::string flags =
      "--modules_to_save lm_head --global_batch_size 1 --shuffle false --warmup_steps 0 ";
  write("train.jsonl", easy);
  train("first", flags + "--max_steps 20 --learning_rate 0.02");
  write("train.jsonl", easy + token_rows({20, 20, 20}));
  EXPECT_THAT(
      train("second",
            flags + "--max_steps 4 --learning_rate 1e-6 --adapter_name_or_path first/adapter")
          .errors,
      HasSubstr("may have diverged"));
  EXPECT_TRUE(fs::exists(path("second/adapter")));
}

TEST_F(BrokenRun, OneThatNeverEndsItsWarmUpGetsAWarning) {
  EXPECT_THAT(train("short", "--max_steps 1 --warmup_steps 5").errors,
              HasSubstr("the learning rate reaches only 0, not"));
  EXPECT_THAT(train("long", "--max_steps 2 --warmup_steps 1").errors, Not(HasSubstr("warm-up")));
}

}  // namespace
}  // namespace shardtune::test
