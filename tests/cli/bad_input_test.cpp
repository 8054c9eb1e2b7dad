// Bad input gets one clear error and status 2, and leaves nothing behind.

#include "cli/program.h"

namespace shardtune::test {
namespace {

namespace fs = std::filesystem;

using BadInput = Program;

TEST_F(BadInput, IsRefusedBeforeAnythingIsWritten) {
  const std::string config = read_file(path("models/llama/config.json"));
  const std::string weights = read_file(path("models/llama/model.safetensors"));
  const auto write_model = [&](const std::string& name, const std::string& from,
                               const std::string& to, size_t bytes) {
    write(name + "/config.json", std::string(config).replace(config.find(from), from.size(), to));
    write(name + "/model.safetensors", weights.substr(0, bytes));
  };
  write_model("truncated", "{", "{", weights.size() - 100);
  write_model("mismatched", R"("intermediate_size": 96)", R"("intermediate_size": 128)",
              weights.size());
  write_model("foreign", R"("llama")", R"("mamba")", weights.size());
  write_model("featured", R"("default")", R"("longrope")", weights.size());
  write("broken.jsonl", token_rows({4, 5}) + "{\"input_ids\": [1, 2\n");
  write("unlabelled.jsonl", R"({"input_ids": [5, 6], "labels": [-100, -100]})");
  write("typo.yaml", "lora_r: 8\nlearning_rat: 0.1\n");

  const std::vector<std::pair<std::string, std::string>> cases = {
      {"typo.yaml", "typo.yaml:2: unknown key 'learning_rat'; did you mean 'learning_rate'?"},
      {"absent.yaml", "absent.yaml"},
      {"--train_file train.jsonl", "model_name_or_path is not set"},
      {"--model_name_or_path models/llama", "train_file is not set"},
      {"run.yaml --train_file absent.jsonl", "absent.jsonl"},
      {"run.yaml --train_file broken.jsonl", "broken.jsonl, line 3"},
      {"run.yaml --train_file unlabelled.jsonl", "unlabelled.jsonl"},
      {"run.yaml --model_name_or_path truncated", "truncated/model.safetensors"},
      {"run.yaml --model_name_or_path mismatched", "128"},
      {"run.yaml --model_name_or_path foreign", "mamba"},
      {"run.yaml --model_name_or_path featured", "longrope"},
      {"run.yaml --model_name_or_path someone/uncached --model_revision v2", "someone/uncached"},
      {"run.yaml --task speech", "task: speech"},
      {"run.yaml --lora_target_modules q_proj,qkv", "qkv"},
      {"run.yaml --modules_to_save head_lm", "head_lm"},
      {"run.yaml --adapter_name_or_path models/cases/qwen3", "models/cases/qwen3"},
      {"run.yaml --eval_strategy steps", "needs validation data"},
      {"run.yaml --validation_split 0.2 --metric_for_best_model f1", "eval_token_accuracy"},
      {"run.yaml --task sequence_classification --num_labels 3 --class_names a,b",
       "class_names has 2"},
      {"run.yaml --resume_from_checkpoint absent.h5", "absent.h5"},
      {"run.yaml --max_length 8 --long_rows error", "train.jsonl, line 1"},
      {"run.yaml --memory_limit 10KiB", "does not fit in memory"},
      {"run.yaml --device cpu --fp8", "fp8"},
      {"run.yaml --world_size 2", "mpirun -np"}};
  for (const auto& [arguments, message] : cases) {
    EXPECT_THAT(refusal("train " + arguments), HasSubstr(message)) << arguments;
    EXPECT_FALSE(fs::exists(path("output"))) << arguments;
  }
  EXPECT_THAT(train("out", "--train_file broken.jsonl --skip_bad_rows").errors,
              HasSubstr("broken.jsonl, line 3"));
}

TEST_F(BadInput, IsReportedOnceByManyRanks) {
  EXPECT_THAT(refusal("train run.yaml --lora_rank 8", 3), HasSubstr("did you mean 'lora_r'"));
  EXPECT_THAT(refusal("train run.yaml --memory_limit 10KiB", 2), HasSubstr("does not fit"));
  EXPECT_FALSE(fs::exists(path("output")));
}

TEST_F(BadInput, AnUnknownCommandGetsTheNearest) {
  EXPECT_THAT(refusal("trian"), HasSubstr("did you mean 'train'"));
  EXPECT_THAT(refusal(""), HasSubstr("usage: shardtune COMMAND"));
  EXPECT_THAT(refusal("eval run.yaml"), HasSubstr("set validation_file"));
}

TEST_F(Program, EveryCommandHasHelpWithAnExample) {
  const std::string overview = succeed("--help").output;
  for (const std::string name : {"train", "plan", "prepare", "preview", "eval", "predict", "export",
                                 "merge", "bench", "status", "report", "doctor"}) {
    EXPECT_THAT(overview, HasSubstr("\n  " + name + " "));
    EXPECT_THAT(succeed(name + " --help").output,
                AllOf(HasSubstr("usage: shardtune " + name), HasSubstr("example: ")));
  }
  EXPECT_THAT(succeed("plan --help").output, HasSubstr("--world_size"));
  EXPECT_THAT(succeed("--version").output, testing::StartsWith("shardtune 0."));
}

}  // namespace
}  // namespace shardtune::test
