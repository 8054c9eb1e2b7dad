// No option is ignored without a word.

#include "cli/program.h"

namespace shardtune::test {
namespace {

using Flags = Program;

TEST_F(Flags, OneThatNamesAnUnusedFileIsRefusedWithTheOneToUse) {
  const std::string eval = "eval run.yaml --validation_file validation.jsonl ";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"train run.yaml --to out", "use --output_dir"},
      {"train run.yaml --checkpoint a.h5", "--resume_from_checkpoint"},
      {"train run.yaml --input_file train.jsonl", "use --train_file or --validation_file"},
      {eval + "--resume_from_checkpoint a.h5", "use --adapter_name_or_path"},
      {eval + "--checkpoint absent.h5", "absent.h5"},
      {eval + "--train_file train.jsonl", "use --validation_file"},
      {eval + "--output_dir out", "does not use --output_dir"},
      {"predict run.yaml --validation_file validation.jsonl", "use --input_file"},
      {"preview run.yaml --validation_file validation.jsonl", "use --train_file"},
      {"merge --adapter_name_or_path models/cases/llama --output_dir out", "use --to"},
      {"export --adapter_name_or_path models/cases/llama --to out", "use --checkpoint"},
      {"train run.yaml --ref_adapter models/cases/llama", "does not use --ref_adapter"},
      {"train run.yaml --validation_labels_file train.jsonl", "validation_file, which is not set"},
      {"bench run.yaml --output_dir out", "does not use --output_dir"},
      {"status out --to page", "does not use --to"}};
  for (const auto& [line, message] : cases) EXPECT_THAT(refusal(line), HasSubstr(message)) << line;
  EXPECT_FALSE(std::filesystem::exists(path("out")));
}

TEST_F(Flags, AnyOtherThatIsUnusedGetsAWarningAndAFilesKeysGetNone) {
  write("all.yaml", read_file(path("run.yaml")) + "to: out\nnum_examples: 2\n");
  const std::string errors = succeed("plan all.yaml --lr_scheduler linear").errors;
  EXPECT_THAT(errors, HasSubstr("--lr_scheduler_type has no effect on `plan`"));
  EXPECT_EQ(count_occurrences(errors, "warning"), 1);
  EXPECT_THAT(
      train("run", "--save_strategy epoch --save_steps 2 --data_seed 1 --model_revision v2").errors,
      AllOf(HasSubstr("save_steps has no effect"), HasSubstr("data_seed has no effect"),
            HasSubstr("model_revision has no effect")));
}

TEST_F(Flags, AllThatIsWrongIsReportedAtOnce) {
  EXPECT_THAT(
      refusal("train --train_file absent.jsonl --lora_r 0 --optim lion --to out --max_steps", 2),
      AllOf(HasSubstr("6 things must change"), HasSubstr("absent.jsonl"), HasSubstr("lora_r: 0"),
            HasSubstr("optim: lion"), HasSubstr("--to"), HasSubstr("--max_steps needs a value"),
            HasSubstr("model_name_or_path is not set")));
}

TEST_F(Flags, PlanWarnsOfWhatOnlyTrainingNeeds) {
  write("hub.yaml", "model_name_or_path: models/llama\ndataset: rows\n");
  EXPECT_THAT(succeed("plan hub.yaml").errors, HasSubstr("write train_file"));
  EXPECT_THAT(refusal("train hub.yaml"), HasSubstr("write train_file"));
}

TEST_F(Flags, AMetricThatIsNotMeasuredIsRefusedByEveryCommand) {
  const std::string plan = "plan --model_name_or_path models/t5 --metric_for_best_model ";
  for (const char* name : {"rougeL", "rouge1", "eval_rouge2", "rougeLsum", "stemmed_rouge_l"})
    succeed(plan + name);
  EXPECT_THAT(refusal(plan + "rouge3"), HasSubstr("eval_rouge_l"));
  EXPECT_THAT(refusal(plan + "wer"), HasSubstr("not measured by the task seq2seq"));
  EXPECT_THAT(refusal("preview run.yaml --metric_for_best_model f1"), HasSubstr("eval_perplexity"));
  succeed("plan --model_name_or_path models/esm --metric_for_best_model spearmanr");
}

TEST_F(Flags, MaxSamplesCutsEachFileAndSaysWhere) {
  const std::string preview = "preview run.yaml --json --train_file {train,validation}.jsonl ";
  EXPECT_EQ(count_occurrences(succeed(preview).output, "\n"), 18);
  const Result cut = succeed(preview + "--max_samples 8");
  EXPECT_EQ(count_occurrences(cut.output, "\n"), 8 + 7);
  EXPECT_THAT(cut.errors, HasSubstr("train.jsonl, line 9: max_samples is 8"));
}

TEST_F(Flags, AnEpochIsEvaluatedAndSavedInEqualParts) {
  train("run",
        "--per_device_train_batch_size 2 --num_train_epochs 2 --validation_file validation.jsonl "
        "--evals_per_epoch 3 --saves_per_epoch 2");
  EXPECT_THAT(logged("run", "step", "eval_loss"), ElementsAre(2, 4, 6, 8, 10, 12));
  EXPECT_THAT(files_in("run/checkpoints"),
              ElementsAre("step-000003.h5", "step-000006.h5", "step-000009.h5", "step-000012.h5"));
}

}  // namespace
}  // namespace shardtune::test
