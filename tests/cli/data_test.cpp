// `preview` and `prepare`, and what `train` says about its data.

#include "cli/program.h"
#include "io/weights/tensor_file.h"

namespace shardtune::test {
namespace {

using OwnData = Program;

TEST_F(OwnData, PreviewMarksTrainedTokensAndPrintsEveryExampleAsJson) {
  write("rows.csv", "prompt,completion\n1,2\n3,4\n5,6\n");
  const Result shown = succeed("preview run.yaml --train_file rows.csv --num_examples 2");
  EXPECT_THAT(shown.output, AllOf(HasSubstr("<s>3⟦4</s>⟧"), Not(HasSubstr("example 3"))));
  EXPECT_THAT(shown.errors, HasSubstr("3 examples, 12 tokens, 6 trained"));
  EXPECT_EQ(succeed("preview run.yaml --json").output, read_file(path("train.jsonl")));
  write("rows.csv", "prompt,completion\n1,2\n3,4,5\n");
  EXPECT_THAT(refusal("preview run.yaml --train_file rows.csv"), HasSubstr("rows.csv, line 3"));
}

TEST_F(OwnData, AfterPrepareNoRankTokenizes) {
  const std::string flags = "--validation_file validation.jsonl";
  EXPECT_THAT(succeed("prepare run.yaml " + flags).output,
              AllOf(HasSubstr("11 examples"), HasSubstr("overlap: 0 of 7")));
  EXPECT_EQ(files_in("cache/data").size(), 2);
  const auto written = std::filesystem::last_write_time(path("cache/data"));
  EXPECT_THAT(train("out", flags + " --max_steps 1", 2).errors, HasSubstr("overlap: 0 of 7"));
  EXPECT_EQ(std::filesystem::last_write_time(path("cache/data")), written);
}

TEST_F(OwnData, AnEndTokenThatTheBaseNeverLearnedIsNamed) {
  constexpr int kEndId = 2;
  write("chat.jsonl", R"({"messages": [{"role": "user", "content": "1"},)"
                      R"( {"role": "assistant", "content": "2"}]})");
  const std::string flags = "--train_file chat.jsonl";
  EXPECT_THAT(train("learned", flags).errors, Not(HasSubstr("added_tokens")));

  std::filesystem::copy(path("models/llama"), path("base"));
  std::string weights = read_file(path("base/model.safetensors"));
  const TensorFile file(path("models/llama/model.safetensors"));
  for (const TensorRecord& record : file.records()) {
    if (record.name != "model.embed_tokens.weight" && record.name != "lm_head.weight") continue;
    const int64_t row_bytes = record.bytes() / record.shape[0];
    weights.replace(record.offset + kEndId * row_bytes, row_bytes, row_bytes, '\0');
  }
  write("base/model.safetensors", weights);
  EXPECT_THAT(train("blank", flags + " --model_name_or_path base").errors,
              AllOf(HasSubstr("</s>"), HasSubstr("added_tokens")));
}

}  // namespace
}  // namespace shardtune::test
