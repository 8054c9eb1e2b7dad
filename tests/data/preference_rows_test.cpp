// Pairs, and answers with a verdict, in each spelling that other trainers read.

#include "data/fixture.h"

namespace shardtune::data {
namespace {

using ::testing::Each;
using ::testing::IsEmpty;

class Pairs : public DataTest {
 protected:
  Pairs() { task = "dpo"; }
};

constexpr const char* kTextPair = "chosen:\n<s>1+1⟦ 2</s>⟧\nrejected:\n<s>1+1⟦ 3</s>⟧";
constexpr const char* kChatPair =
    "chosen:\n<s>user: 1</s>assistant: ⟦2</s>⟧\nrejected:\n<s>user: 1</s>assistant: ⟦3</s>⟧";

TEST_F(Pairs, EverySpellingOfATextPairGivesTheSameTokens) {
  EXPECT_THAT(shown("a.jsonl", R"({"prompt": "1+1", "chosen": " 2", "rejected": " 3"}
{"prompt": "<s>1+1", "chosen": " 2</s>", "rejected": " 3"}
{"chosen": "1+1 2", "rejected": "1+1 3"}
{"prompt": "1+1", "chosen_response": " 2", "rejected_response": " 3"})"),
              Each(kTextPair));
  EXPECT_THAT(shown("a.csv", "prompt,chosen,rejected\n1+1,\" 2\",\" 3\"\n"),
              ElementsAre(kTextPair));
}

TEST_F(Pairs, EverySpellingOfAChatPairGivesTheSameTokens) {
  const std::string user = R"({"role": "user", "content": "1"})";
  const std::string good = R"({"role": "assistant", "content": "2"})";
  const std::string bad = R"({"role": "assistant", "content": "3"})";
  const std::string rows = fmt::format(
      R"({{"prompt": [{0}], "chosen": [{1}], "rejected": [{2}]}}
{{"chosen": [{0}, {1}], "rejected": [{0}, {2}]}}
{{"prompt": [{0}], "chosen": [{0}, {1}], "rejected": [{0}, {2}]}}
{{"prompt": "1", "chosen": [{0}, {1}], "rejected": [{0}, {2}], "messages": [{0}, {1}]}}
{{"prompt": "1", "chosen": [{1}], "rejected": [{2}]}}
{{"messages": [{0}], "chosen": {1}, "rejected": {2}}}
{{"conversations": [{{"from": "human", "value": "1"}}], "chosen": {{"from": "gpt", "value": "2"}}, "rejected": {{"from": "gpt", "value": "3"}}}}
{{"instruction": "1", "input": "", "chosen": "2", "rejected": "3"}}
{{"question": "1", "system": "", "chosen": "2", "rejected": "3"}})",
      user, good, bad);
  const std::vector<std::string> examples = shown("a.jsonl", rows);
  EXPECT_EQ(examples.size(), 9);
  EXPECT_THAT(examples, Each(kChatPair));
}

TEST_F(Pairs, TokenizedRowsAreUsedUntouchedAndPreviewPrintsThemBack) {
  const std::string row = R"({"prompt_ids": [5, 6], "chosen_ids": [7], "rejected_ids": [8, 9]})";
  const Example example = load("a.jsonl", row)[0];
  EXPECT_THAT(example.ids, ElementsAre(5, 6, 7, 5, 6, 8, 9));
  EXPECT_THAT(example.labels, ElementsAre(-100, -100, 7, -100, -100, 8, 9));
  EXPECT_EQ(objective()->to_json(example).dump(Json::Style::Spaced), row);
}

TEST_F(Pairs, AnImplicitPromptNeverEndsInsideACharacter) {
  const Dataset dataset = load("a.jsonl", R"({"chosen": "1é", "rejected": "1è"})");
  EXPECT_THAT(shown(dataset), ElementsAre("chosen:\n<s>1⟦é</s>⟧\nrejected:\n<s>1⟦è</s>⟧"));
}

TEST_F(Pairs, PairsThatAreCutEqualOrEmptyAreCounted) {
  settings.max_length = 4;
  const Dataset dataset = load("a.jsonl", R"({"prompt": "1", "chosen": "2", "rejected": "3"}
{"prompt": "1", "chosen": "2345", "rejected": "2346"}
{"prompt": "1234", "chosen": "2", "rejected": "3"}
{"prompt": "1", "chosen": "", "rejected": "3"}
{"prompt_ids": [5], "chosen_ids": [], "rejected_ids": [6]})");
  EXPECT_EQ(dataset.size(), 3);
  EXPECT_THAT(
      dataset.findings().warnings,
      ElementsAre(HasSubstr("1 of 5 rows was left out for an empty answer"),
                  HasSubstr("1 of 5 rows was dropped, since the prompt alone fills max_length (4)"),
                  HasSubstr("1 of 5 rows was cut to max_length (4)"),
                  HasSubstr("1 of 5 rows was found with an empty answer"),
                  HasSubstr("1 of 5 rows was found with two sides that are equal")));
}

TEST_F(Pairs, OnlyTheAnswerIsScoredWhenATemplateRewritesThePrompt) {
  // As Mistral's does, it writes the system text only in a question that comes last.
  settings.chat_template = folder.write(
      "t.jinja",
      "{% for m in messages if m.role != 'system' %}{{ m.role }}: {{ messages[0].content if "
      "loop.last and m.role == 'user' and messages[0].role == 'system' }}"
      "{{ m.content }}</s>{% endfor %}"
      "{{ 'assistant: ' if add_generation_prompt }}");
  const std::string row =
      R"({"prompt": [{"role": "system", "content": "S"}, {"role": "user", "content": "1"},
      {"role": "assistant", "content": "2"}, {"role": "user", "content": "3"}],
      "chosen": "5", "rejected": "4", "completion": "4", "label": true})";
  for (const char* objective : {"dpo", "orpo", "simpo", "kto"}) {
    task = objective;
    EXPECT_THAT(shown("a.jsonl", row), Contains(HasSubstr("user: 3</s>assistant: ⟦4</s>⟧")))
        << objective;
  }
}

TEST_F(Pairs, PairsWithNoPromptAreCounted) {
  const std::string rows = R"({"chosen": "1+1 2", "rejected": "1+1 3"}
{"prompt": null, "chosen": " 2", "rejected": " 3"}
{"prompt": "", "chosen": "2", "rejected": "3"}
{"chosen_ids": [1, 5, 6], "rejected_ids": [1, 5, 7]}
{"chosen_ids": [5, 6], "rejected_ids": [7, 6]}
{"chosen_ids": [1, 5, 6], "rejected_ids": [1, 7, 6]}
{"question": "", "chosen": "2", "rejected": "3"})";
  for (const char* objective : {"dpo", "orpo", "simpo", "kto"}) {
    task = objective;
    EXPECT_THAT(load("a.jsonl", rows).findings().warnings,
                ElementsAre(AllOf(HasSubstr("5 of 7 rows had an empty or missing prompt"),
                                  HasSubstr("line 2"))))
        << objective;
  }
  task = "reward";
  EXPECT_THAT(load("a.jsonl", rows).findings().warnings, IsEmpty());
}

TEST_F(Pairs, AnAnswerIsNotItsOwnPrompt) {
  settings.dataset_text_field = "chosen";
  EXPECT_THAT(refusal("a.jsonl", R"({"prompt": "1", "chosen": "2", "rejected": "3"})"),
              HasSubstr("dataset_text_field names an answer"));
}

TEST_F(Pairs, ABrokenPairIsRefusedWithItsCause) {
  EXPECT_THAT(refusal("a.jsonl", R"({"input": {"messages": []}, "preferred_output": []})"),
              HasSubstr("`preferred_output` as `chosen`"));
  EXPECT_THAT(refusal("a.jsonl", R"({"prompt": "1", "chosen": "2", "rejected": null})"),
              HasSubstr("no `rejected`"));
  EXPECT_THAT(
      refusal("a.jsonl", R"({"chosen": "2", "rejected": [{"role": "user", "content": "1"}]})"),
      HasSubstr("is text and the other is not"));
  EXPECT_THAT(
      refusal(
          "a.jsonl",
          R"({"chosen": [{"role": "assistant", "content": "1"}], "rejected": [{"role": "assistant", "content": "2"}]})"),
      HasSubstr("it has no prompt"));
  EXPECT_THAT(refusal("a.jsonl", R"({"prompt": "1", "completion": "2", "label": true})"),
              HasSubstr("set objective: kto"));
}

TEST_F(Pairs, OrpoTrainsTheChosenSidesPromptToo) {
  task = "orpo";
  EXPECT_THAT(shown("a.jsonl", R"({"prompt": "1", "chosen": "2", "rejected": "3"})"),
              ElementsAre("chosen:\n<s>⟦12</s>⟧\nrejected:\n<s>1⟦3</s>⟧"));
}

TEST_F(Pairs, ARewardModelScoresTheLastTokenThatIsNotPaddingAndCutsNothing) {
  task = "reward";
  settings.max_length = 4;
  const std::string rows = R"({"prompt": "1", "chosen": "2", "rejected": "3", "margin": 0.5}
{"prompt": "1", "chosen": "23", "rejected": "3"})";
  const Dataset dataset = load("a.jsonl", rows);
  EXPECT_THAT(shown(dataset), ElementsAre("chosen:\n<s>12⟦</s>⟧\nrejected:\n<s>13⟦</s>⟧"));
  EXPECT_EQ(dataset[0].target, 0.5);
  EXPECT_EQ(dataset.findings().dropped_rows, 1);

  folder.write("model/tokenizer.json", read_file(request.tokenizer_folder / "tokenizer.json"));
  folder.write("model/tokenizer_config.json", R"({"eos_token": "</s>"})");
  request.tokenizer_folder = folder / "model";
  EXPECT_THAT(shown("a.jsonl", rows), ElementsAre(HasSubstr("1⟦2⟧</s>")));
}

TEST_F(Pairs, KtoReadsVerdictsAndTurnsAPairIntoTwo) {
  task = "kto";
  const std::string good = "desirable:\n<s>user: 1</s>assistant: ⟦2</s>⟧";
  const std::string bad = "undesirable:\n<s>user: 1</s>assistant: ⟦3</s>⟧";
  EXPECT_THAT(shown("a.jsonl", R"({"instruction": "1", "output": "2", "kto_tag": true}
{"messages": [{"role": "user", "content": "1"}, {"role": "assistant", "content": "3"}], "label": false}
{"instruction": "1", "chosen": "2", "rejected": "3"})"),
              ElementsAre(good, bad, good, bad));
  EXPECT_THAT(shown("a.csv", "prompt,completion,label\n1,2,FALSE\n"),
              ElementsAre("undesirable:\n<s>1⟦2</s>⟧"));
  EXPECT_THAT(refusal("a.jsonl", R"({"prompt": "1", "completion": "2", "label": "fine"})"),
              HasSubstr("must be true or false"));
  EXPECT_THAT(refusal("a.jsonl", R"({"prompt": "1", "completion": "2"})"), HasSubstr("no `label`"));
}

TEST_F(Pairs, KtoReadsAPairAsOneWhateverOtherLabelItHas) {
  task = "kto";
  const Dataset dataset =
      load("a.jsonl", R"({"prompt": "1", "chosen": "2", "rejected": "3", "label": "maths"})");
  EXPECT_EQ(dataset.size(), 2);
  EXPECT_THAT(dataset.findings().warnings, ElementsAre(HasSubstr("label")));
}

TEST_F(Pairs, AValidationSplitKeepsBothSidesOfAPairTogether) {
  task = "kto";
  settings.validation_split = 0.3;
  const TrainingData data = load_both(folder.write(
      "a.jsonl", repeat("{\"prompt\": \"1\", \"chosen\": \"2\", \"rejected\": \"3\"}\n", 10)));
  ASSERT_EQ(data.validation.size(), 6);
  for (int64_t i = 0; i < 6; i += 2) EXPECT_EQ(data.validation[i].row, data.validation[i + 1].row);
}

TEST_F(Pairs, ARewardModelCountsAnEmptySideInEveryShape) {
  task = "reward";
  for (const char* row :
       {R"({"prompt": "1", "chosen": "", "rejected": "3"})", R"({"chosen": "", "rejected": "3"})",
        R"({"prompt_ids": [5], "chosen_ids": [], "rejected_ids": [6]})"}) {
    EXPECT_THAT(load("a.jsonl", row).findings().warnings, ElementsAre(HasSubstr("an empty answer")))
        << row;
  }
}

using Demonstrations = DataTest;

TEST_F(Demonstrations, RowsThatOnlyMakeSenseAsPairsAreRefusedEvenIfBadRowsAreSkipped) {
  settings.skip_bad_rows = true;
  for (
      const char* row :
      {R"({"prompt": "1", "chosen": "2", "rejected": "3"})",
       R"({"chosen": "12", "rejected": "13"})",
       R"({"prompt_ids": [5], "chosen_ids": [6], "rejected_ids": [7]})",
       R"({"messages": [{"role": "user", "content": "1"}, {"role": "assistant", "content": "2"}, {"role": "user", "content": "3"}], "chosen": "4", "rejected": "5"})"})
    EXPECT_THAT(refusal("a.jsonl", row), HasSubstr("set objective: dpo")) << row;
}

TEST_F(Demonstrations, APairWithAnAnswerOfItsOwnOrANamedSideIsRead) {
  EXPECT_THAT(
      shown(
          "a.jsonl",
          R"({"messages": [{"role": "user", "content": "1"}, {"role": "assistant", "content": "2"}], "chosen": "2", "rejected": "3"})"),
      ElementsAre("<s>user: 1</s>assistant: ⟦2</s>⟧"));
  settings.target_field = "chosen";
  EXPECT_THAT(shown("a.jsonl", R"({"prompt": "1", "chosen": "2", "rejected": "3"})"),
              ElementsAre("<s>1⟦2</s>⟧"));
  settings.target_field = "";
  settings.dataset_text_field = "chosen";
  EXPECT_THAT(shown("a.jsonl", R"({"chosen": "12", "rejected": "13"})"),
              ElementsAre("<s>⟦12</s>⟧"));
}

TEST_F(Demonstrations, AnAnswerMarkedFalseIsNeverTrained) {
  const std::string good = R"({"prompt": "1", "completion": "2", "label": true})";
  const std::string rows = good + "\n" + R"({"prompt": "1", "completion": "3", "label": false})";
  EXPECT_THAT(load("a.jsonl", good).findings().warnings, IsEmpty());
  EXPECT_THAT(refusal("a.jsonl", rows),
              AllOf(HasSubstr("line 2"), HasSubstr("set objective: kto")));
  EXPECT_THAT(refusal("a.jsonl", R"({"prompt": "1", "completion": "3", "kto_tag": 0})"),
              HasSubstr("set objective: kto"));
  settings.skip_bad_rows = true;
  EXPECT_THAT(shown("a.jsonl", rows), ElementsAre("<s>1⟦2</s>⟧"));
  settings.label_field = "none";
  EXPECT_EQ(load("a.jsonl", rows).size(), 2);
  settings.label_field = "";
  EXPECT_THAT(
      load("a.jsonl", R"({"prompt": "1", "completion": "3", "label": 0})").findings().warnings,
      ElementsAre(HasSubstr("objective: kto")));
  // Beside a text that answers nothing, it is a class.
  EXPECT_EQ(load("a.jsonl", R"({"text": "1", "label": false})").size(), 1);
}

}  // namespace
}  // namespace shardtune::data
