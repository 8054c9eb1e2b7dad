// `predict` for each task, on adapters that have learnt a few rows by heart.

#include "cli/program.h"

namespace shardtune::test {
namespace {

class Predict : public Program {
 protected:
  void overfit(const std::string& rows, const std::string& flags) const {
    std::filesystem::remove_all(path("run"));
    write("train.jsonl", rows);
    train("run", "--lora_r 16 --learning_rate 0.01 --max_steps 120 --logging_steps 200 " + flags);
  }
  Result predict(const std::string& flags = "", int ranks = 1) const {
    return succeed("predict --adapter_name_or_path run/adapter --input_file train.jsonl " + flags,
                   ranks);
  }
};

TEST_F(Predict, StopsWhereItWasTaughtToThoughPadIsEosAndRanksFinishApart) {
  std::filesystem::copy(source_path("tests/fixtures/models/llama"), path("pad_is_eos"));
  std::string config = read_file(path("pad_is_eos/config.json"));
  write("pad_is_eos/config.json", config.insert(config.rfind('}'), R"(, "pad_token_id": 2)"));
  write("pad_is_eos/tokenizer_config.json",
        R"({"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"})");
  overfit(R"({"id": 7, "prompt": "one:", "completion": "a"}
             {"id": "b", "prompt": "two:", "completion": "The quick brown fox jumps over it."}
             {"prompt": "three:", "completion": "é"}
             {"prompt": "four:", "completion": "\"yes\""})",
          "--model_name_or_path pad_is_eos");

  const Result alone = predict();
  EXPECT_THAT(column_of<std::string>(alone, "prediction"),
              ElementsAre("a", "The quick brown fox jumps over it.", "é", "\"yes\""));
  EXPECT_THAT(alone.output, testing::StartsWith(R"({"index":0,"id":7,"prediction":"a"})"));
  EXPECT_THAT(alone.errors, Not(HasSubstr("cut short")));
  EXPECT_EQ(predict("--sharding full --per_device_eval_batch_size 1", 2).output, alone.output);
  EXPECT_EQ(predict("--sharding full --per_device_eval_batch_size 2", 3).output, alone.output);
  EXPECT_THAT(predict("--max_new_tokens 8").errors, HasSubstr("1 of 4 answers were cut short"));
}

TEST_F(Predict, AnEncoderDecoderAnswersFromItsSourceOnAnyRanks) {
  overfit(R"({"source": "What is the capital of France?", "target": "Paris"}
             {"source": "fox", "target": "the lazy dog sleeps"}
             {"source": "That film", "target": "bad"})",
          "--model_name_or_path models/flan_t5 --modules_to_save lm_head");
  const Result alone = predict();
  EXPECT_THAT(column_of<std::string>(alone, "prediction"),
              ElementsAre("Paris", "the lazy dog sleeps", "bad"));
  EXPECT_EQ(predict("--sharding full --per_device_eval_batch_size 1", 2).output, alone.output);
}

TEST_F(Predict, TheSourcePrefixIsPartOfEachSourceAndStaysWithTheAdapter) {
  const auto rows = [](const std::string& prefix) {
    return fmt::format(R"({{"source": "{0}fox", "target": "the lazy dog sleeps"}}
                          {{"source": "{0}That film", "target": "bad"}})",
                       prefix);
  };
  write("train.jsonl", rows(""));
  write("spelled.jsonl", rows("sum up: "));
  write("prefix.yaml", read_file(path("run.yaml")) + "\nsource_prefix: 'sum up: '\n");
  const std::string flags = " --model_name_or_path models/flan_t5 --max_steps 2";
  train("bare", flags);  // so that the cache has these rows without the prefix
  train("spelled", flags + " --train_file spelled.jsonl");
  succeed("train prefix.yaml --output_dir run" + flags);
  EXPECT_LE(distance(adapter("run"), adapter("spelled")), exactly());
  EXPECT_GT(distance(adapter("run"), adapter("bare")), kReordered);
  EXPECT_THAT(read_file(path("run/adapter/README.md")), HasSubstr("\"sum up: \""));

  const auto loss = [&](const std::string& model, const std::string& file) {
    return succeed(fmt::format("eval {} --validation_file {} --max_new_tokens 2", model, file))
        .figure("eval_loss");
  };
  const double expected = loss("--adapter_name_or_path spelled", "spelled.jsonl");
  EXPECT_NEAR(loss("--adapter_name_or_path run", "train.jsonl"), expected, exactly());
  succeed("merge --adapter_name_or_path run --to merged");
  EXPECT_NEAR(loss("--model_name_or_path merged", "train.jsonl"), expected, 0.01);
  EXPECT_GT(std::abs(loss("--adapter_name_or_path spelled", "train.jsonl") - expected), 0.02);
  EXPECT_EQ(predict().output,
            succeed("predict --adapter_name_or_path spelled --input_file spelled.jsonl").output);
  EXPECT_THAT(refusal("train prefix.yaml --output_dir run --source_prefix other" + flags),
              HasSubstr("source_prefix"));
}

TEST_F(Predict, ASourcePrefixThatCannotApplyGetsAWarning) {
  const std::string flags = " --source_prefix sum: --max_new_tokens 2 --input_file train.jsonl";
  EXPECT_THAT(succeed("predict --model_name_or_path models/llama" + flags).errors,
              HasSubstr("source_prefix has no effect on the task causal_lm"));
  EXPECT_THAT(succeed("preview run.yaml --source_prefix sum:").errors,
              HasSubstr("source_prefix has no effect on the task causal_lm"));
  EXPECT_THAT(succeed("predict --model_name_or_path models/flan_t5" + flags).errors,
              HasSubstr("not given source_prefix"));
}

TEST_F(Predict, TheAdapterAloneGivesClassNamesAndTheSameHeadUnderAnySeed) {
  for (const std::string model : {"llama", "esm"}) {
    overfit(R"({"text": "MKTAYIAK", "label": "pos"}
               {"text": "GGSG", "label": "neg"}
               {"text": "WWHPLLCDE", "label": "neu"})",
            "--task sequence_classification --model_name_or_path models/" + model);
    const Result result = predict("--seed 1");
    EXPECT_THAT(column_of<std::string>(result, "prediction"), ElementsAre("pos", "neg", "neu"));
    const auto first = column_of<JsonObject>(result, "probabilities").at(0);
    EXPECT_GT(first.get<double>("pos"), 0.9);
    EXPECT_NEAR(first.get<double>("pos") + first.get<double>("neg") + first.get<double>("neu"), 1,
                1e-6);
    EXPECT_EQ(predict("--seed 2").output, result.output);
  }
}

TEST_F(Predict, ATokenClassifierLabelsEachResidueAndNoSpecialToken) {
  overfit(R"({"sequence": "MKTAY", "labels": "CHHEC"}
             {"sequence": "GW", "labels": "EC"})",
          "--model_name_or_path models/esm");
  EXPECT_THAT(column_of<Words>(predict("--sharding full", 2), "prediction"),
              ElementsAre(ElementsAre("C", "H", "H", "E", "C"), ElementsAre("E", "C")));
}

TEST_F(Predict, AnAnswerStopsAtTheModelsLastPosition) {
  write("long.jsonl", token_rows({60}));
  const Result result =
      succeed("predict --model_name_or_path models/gpt_neo --input_file long.jsonl");
  EXPECT_EQ(result.json().get<std::vector<int64_t>>("prediction").size(), 5);
  EXPECT_THAT(result.errors, HasSubstr("1 of 1 answers were cut short"));
}

TEST_F(Predict, AClassifierThatWasNeverTrainedIsRefusedAndItsScoresComeWithAWarning) {
  EXPECT_THAT(refusal("predict --model_name_or_path models/esm --input_file train.jsonl"),
              HasSubstr("adapter_name_or_path"));
  write("rows.csv", "sequence,label\nMKT,a\nGW,b\n");
  EXPECT_THAT(succeed("eval --model_name_or_path models/esm --validation_file rows.csv").errors,
              HasSubstr("its head is random"));
}

}  // namespace
}  // namespace shardtune::test
