// Nothing in a row is dropped unseen, and nothing that it marks as not to be learned is trained.

#include "data/fixture.h"

namespace shardtune::data {
namespace {

using ::testing::AnyOf;
using ::testing::Each;
using ::testing::IsEmpty;
using ::testing::Not;

const std::string kExchange =
    R"([{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}])";

class Unseen : public DataTest {
 protected:
  std::vector<std::string> warnings(const std::string& rows, Purpose purpose = Purpose::Loss) {
    return load("a.jsonl", rows, purpose).findings().warnings;
  }
  void use(std::string_view objective) {
    const bool for_proteins = objective.ends_with("classification");
    use_model(for_proteins ? "esm" : "llama", objective);
  }
};

// Each objective's columns, all of which it uses.
const std::vector<std::pair<std::string, std::string>> kRows = {
    {"causal_lm", R"("text": "one two three four five")"},
    {"causal_lm", R"("system": "S", "prompt": "P", "completion": "one two three four")"},
    {"causal_lm", R"("instruction": "I", "input": "J", "history": [["a", "b"]], "output": "O")"},
    {"causal_lm", R"("system": "S", "tools": [], "messages": )" + kExchange},
    {"causal_lm", R"("input_ids": [5, 6, 7, 8, 9, 5, 6], "labels": [5, 6, 7, 8, 9, 5, 6],
                     "attention_mask": [1, 1, 1, 1, 1, 1, 1], "position_ids": [0, 1, 2, 3, 4, 5, 6])"},
    {"seq2seq", R"("source": "one two three four five", "target": "T")"},
    {"sequence_classification", R"("sequence": "MKVLAAG", "label": 0.5)"},
    {"token_classification", R"("sequence": "MKVLAAG", "labels": "HHHEECC")"},
    {"dpo", R"("prompt": "P", "chosen": "one two three four", "rejected": "R")"},
    {"orpo", R"("prompt": "Q", "rejected": [{"role": "user", "content": "Q"},
                {"role": "assistant", "content": "B"}], "chosen": )" +
                 kExchange},
    {"simpo", R"("prompt_ids": [5], "chosen_ids": [6, 7, 8, 9, 5, 6], "rejected_ids": [7])"},
    {"kto", R"("prompt": "P", "completion": "one two three four", "label": false)"},
    {"reward", R"("chosen": "one two three four", "rejected": "R", "margin": 1)"}};

TEST_F(Unseen, EveryObjectiveNamesTheColumnsThatItDoesNotUseAndNoOthers) {
  for (const auto& [objective, columns] : kRows) {
    SCOPED_TRACE(objective + ": " + columns);
    use(objective);
    EXPECT_THAT(warnings("{" + columns + R"(, "id": 1, "doc_id": 2, "url": "u", "hint": null})"),
                IsEmpty());
    EXPECT_THAT(
        warnings("{" + columns + R"(, "hint": "H", "score": 3})"),
        ElementsAre(HasSubstr("1 of 1 rows had columns that are not used: `hint`, `score`")));
  }
}

TEST_F(Unseen, EveryObjectiveCountsWhatItCuts) {
  settings.max_length = 6;
  settings.long_rows = LongRows::Drop;
  for (const auto& [objective, columns] : kRows) {
    use(objective);
    EXPECT_THAT(refusal("a.jsonl", "{" + columns + "}"), HasSubstr("1 of 1 rows was dropped"))
        << objective << ": " << columns;
  }
  settings.long_rows = LongRows::Truncate;
  for (const auto& [objective, columns] : kRows) {
    // A chat's prompt alone fills the limit, and a reward model never takes a cut text.
    if (columns.find("role") != std::string::npos || columns.find("history") != std::string::npos ||
        columns.find("system") != std::string::npos || objective == "reward") {
      continue;
    }
    use(objective);
    EXPECT_EQ(load("a.jsonl", "{" + columns + "}").findings().cut_rows, 1) << objective;
  }
}

TEST_F(Unseen, AColumnThatAnotherShapeWouldUseSaysHow) {
  EXPECT_THAT(
      warnings(R"({"prompt": "P", "completion": "C", "tools": [{"name": "f"}], "input": "I"})"),
      ElementsAre(AllOf(HasSubstr("`input`"), HasSubstr("`instruction`")),
                  AllOf(HasSubstr("`tools`"), HasSubstr("prompt_format: chat"))));
  EXPECT_THAT(warnings(R"({"system": "One", "messages": [{"role": "system", "content": "Two"},
                          {"role": "user", "content": "Q"},
                          {"role": "assistant", "content": "A"}]})"),
              ElementsAre(HasSubstr("`system`")));
  EXPECT_THAT(warnings(R"({"text": "T", "split": "test"})"), ElementsAre(HasSubstr("held-out")));
  use("sequence_classification");
  EXPECT_THAT(warnings(R"({"sequence": "MK", "label": "x"})", Purpose::Prediction), IsEmpty());
}

TEST_F(Unseen, ASystemColumnIsInARawPromptOnce) {
  EXPECT_THAT(shown("a.jsonl", R"({"system": "Be brief", "prompt": "P", "completion": "C"}
                                  {"system": "Be brief", "prompt": "[Be brief]P", "completion": "C"})"),
              ElementsAre("<s>Be brief\n\nP⟦C</s>⟧", "<s>[Be brief]P⟦C</s>⟧"));
}

TEST_F(Unseen, AWordThatASystemTextSharesWithItsPromptByChanceIsKept) {
  EXPECT_THAT(
      shown("a.jsonl", R"({"system": "French", "prompt": "French toast?", "completion": "C"})"),
      ElementsAre("<s>French\n\nFrench toast?⟦C</s>⟧"));
}

TEST_F(Unseen, ASourceColumnOfProseIsNamed) {
  EXPECT_THAT(warnings(R"({"text": "T", "source": "Camel AI"})"), IsEmpty());
  EXPECT_THAT(
      warnings(R"({"text": "T", "source": "An article about lemons that is to be summed up."})"),
      ElementsAre(HasSubstr("`source`")));
}

TEST_F(Unseen, EveryKeyOfATurnAndOfItsPartsIsUsedNamedOrRefused) {
  const auto with_answer = [](const std::string& keys) {
    return R"({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", )" + keys +
           "}]}";
  };
  const auto with_part = [&](const std::string& key) {
    return with_answer(R"("content": [{"type": "text", "text": "A", )" + key + "}]");
  };
  EXPECT_THAT(warnings(with_answer(R"("content": "A", "label": false, "score": 0)")),
              ElementsAre(HasSubstr("`label`, `score`")));
  EXPECT_THAT(warnings(with_part(R"("citations": ["C"])")), ElementsAre(HasSubstr("citations")));
  EXPECT_THAT(warnings(with_part(R"("train": true, "image": null)")), IsEmpty());
  for (const char* mark : {R"("train": false)", R"("weight": 0)"})
    EXPECT_THAT(refusal("a.jsonl", with_part(mark)), HasSubstr("only whole turns"));
  EXPECT_THAT(refusal("a.jsonl", with_part(R"("image": "cat.png")")), HasSubstr("only text"));
}

TEST_F(Unseen, AnAnswerBesideATextOrAnOpenConversationIsNotPassedOver) {
  EXPECT_THAT(
      shown("a.jsonl", R"({"messages": [{"role": "user", "content": "1"}], "completion": "2"})"),
      ElementsAre("<s>user: 1</s>assistant: ⟦2</s>⟧"));
  EXPECT_THAT(shown("a.jsonl", R"({"text": "1 2", "completion": "2"})"),
              ElementsAre("<s>⟦1 2</s>⟧"));
  const std::string row = R"({"text": "1", "completion": "2"})";
  EXPECT_THAT(refusal("a.jsonl", row), HasSubstr("set target_field: completion"));
  settings.target_field = "completion";
  EXPECT_THAT(shown("a.jsonl", row), ElementsAre("<s>1⟦2</s>⟧"));
}

TEST_F(Unseen, TheAnswersOfAHistoryAreLearned) {
  EXPECT_THAT(shown("a.jsonl", R"({"history": [["1", "2"]], "instruction": "3", "output": "4"})"),
              ElementsAre("<s>user: 1</s>assistant: ⟦2</s>⟧user: 3</s>assistant: ⟦4</s>⟧"));
}

TEST_F(Unseen, AHistoryOfMessagesIsNotLearnedAsJson) {
  EXPECT_THAT(refusal("a.jsonl", R"({"instruction": "3", "output": "4", "history": [[)"
                                 R"({"role": "user", "content": "1"}, )"
                                 R"({"role": "assistant", "content": "2"}]]})"),
              HasSubstr("both as text"));
}

TEST_F(Unseen, ARowThatIsMarkedAsNotForTrainingIsLeftOutByEveryObjectiveOnAnswers) {
  for (const char* objective : {"causal_lm", "dpo", "kto", "reward"}) {
    use(objective);
    std::string rows;
    for (const char* mark :
         {R"("weight": 1)", R"("weight": 0.0)", R"("weight": false)", R"("train": false)"})
      rows += fmt::format(R"({{"text": "T", "chosen": "12", "rejected": "13", {}}})", mark) + "\n";
    EXPECT_EQ(load("a.jsonl", rows).findings().skipped_rows, 3) << objective;
  }
}

TEST_F(Unseen, WhatATemplateLosesIsCountedOnEveryRunAndForEveryObjective) {
  const std::string answer =
      R"([{"role": "assistant", "content": "A", "reasoning_content": "Because"}])";
  const std::string prompt = R"({"prompt": [{"role": "user", "content": "Q"}], )";
  const auto lost = ElementsAre(AllOf(HasSubstr("2 of 2 rows had reasoning"),
                                      HasSubstr("`reasoning_content`; the first is "),
                                      HasSubstr("line 1, which loses \"Because\"")));
  const std::string row = prompt + R"("completion": )" + answer + "}\n";
  EXPECT_THAT(warnings(row + row), lost);
  EXPECT_THAT(warnings(row + row), lost) << "from the cache";
  use("dpo");
  const std::string pair = prompt +
                           R"("rejected": [{"role": "assistant", "content": "B"}], "chosen": )" +
                           answer + "}\n";
  EXPECT_THAT(warnings(pair + pair), lost);
}

TEST_F(Unseen, OneColumnIsNotBothThePromptAndItsAnswer) {
  settings.dataset_text_field = "output";
  EXPECT_THAT(shown("a.jsonl", R"({"output": "12"})"), ElementsAre("<s>⟦12</s>⟧"));

  settings.dataset_text_field = "";
  settings.target_field = "prompt";
  EXPECT_THAT(refusal("a.jsonl", R"({"prompt": "1", "completion": "2"})"),
              HasSubstr("`prompt` would be both the prompt and its answer"));

  use_model("flan_t5", "seq2seq");
  EXPECT_THAT(refusal("a.jsonl", R"({"prompt": "1", "completion": "2"})"),
              HasSubstr("name the right one with dataset_text_field"));
}

TEST_F(Unseen, TheOptionsVariablesGiveWayToARowsAndAreSavedInTheTemplate) {
  settings.chat_template = "{{ mood }}{% for m in messages %}{{ m.content }}</s>{% endfor %}";
  settings.chat_template_kwargs = R"({"mood": "calm"})";
  const std::string rows = R"({"messages": )" + kExchange + "}\n" +
                           R"({"chat_template_kwargs": {"mood": "glad"}, "messages": )" +
                           kExchange + "}";
  const Dataset dataset = load("a.jsonl", rows);
  EXPECT_THAT(shown(dataset), ElementsAre("calmQ</s>⟦A</s>⟧", "gladQ</s>⟦A</s>⟧"));
  settings.chat_template = dataset.findings().chat_template;
  settings.chat_template_kwargs = "";
  EXPECT_EQ(load("a.jsonl", rows).fingerprint(), dataset.fingerprint());
}

TEST_F(Unseen, ATemplateMayNeedAVariableThatOnlyTheRowsHave) {
  settings.chat_template = "{{ user.name }}{% for m in messages %}{{ m.content }}</s>{% endfor %}";
  const std::string row =
      R"({"chat_template_kwargs": {"user": {"name": "Al"}}, "messages": )" + kExchange + "}\n";
  const Dataset dataset = load("a.jsonl", row);
  EXPECT_THAT(shown(dataset), ElementsAre("AlQ</s>⟦A</s>⟧"));
  EXPECT_THAT(dataset.findings().warnings, testing::IsEmpty());
  EXPECT_EQ(dataset.findings().end_ids.size(), 1);
  EXPECT_THAT(
      test::refusal_of([&] { load("b.jsonl", row + R"({"messages": )" + kExchange + "}"); }),
      testing::AllOf(HasSubstr("line 2"), HasSubstr("user")));
}

TEST_F(Unseen, EveryMaskOfATokenizedRowApplies) {
  const std::string masks =
      R"("completion_mask": [0, 0, 1, 1, 1], "assistant_masks": [0, 1, 1, 0, 1]})";
  const std::string ids = R"({"input_ids": [5, 6, 7, 8, 9], )";
  EXPECT_EQ(load("a.jsonl", ids + masks)[0].labels, (Ids{-100, -100, 7, -100, 9}));
  for (const char* more :
       {R"("labels": [5, 6, -100, 8, 9], )", R"("loss_mask": [1, 1, 0, 1, 1], )"}) {
    EXPECT_EQ(load("a.jsonl", ids + more + masks)[0].labels, (Ids{-100, -100, -100, -100, 9}));
  }
}

TEST_F(Unseen, APackedRowIsItsExamples) {
  const uint64_t apart =
      load("a.jsonl", "{\"input_ids\": [5, 6]}\n{\"input_ids\": [7, 8, 9]}").fingerprint();
  for (const char* row : {R"({"input_ids": [5, 6, 7, 8, 9], "seq_lengths": [2, 3]})",
                          R"({"input_ids": [5, 6, 7, 8, 9, 0], "position_ids": [0, 1, 0, 1, 2, 0],
            "attention_mask": [1, 1, 1, 1, 1, 0]})"}) {
    EXPECT_EQ(load("a.jsonl", row).fingerprint(), apart) << row;
  }
  EXPECT_THAT(refusal("a.jsonl", R"({"input_ids": [5, 6, 7], "seq_lengths": [2, 2]})"),
              HasSubstr("`seq_lengths` does not divide"));
  EXPECT_THAT(warnings(R"({"input_ids": [5, 6], "position_ids": [7, 9]})"),
              ElementsAre(HasSubstr("`position_ids`")));
}

TEST_F(Unseen, AWeightOfZeroHoldsForARowAndUnderTrainOnAll) {
  const Dataset dataset = load("a.jsonl", "{\"text\": \"bad\", \"weight\": 0}\n{\"text\": \"ok\"}");
  EXPECT_THAT(shown(dataset), ElementsAre("<s>⟦ok</s>⟧"));
  EXPECT_EQ(dataset.findings().skipped_rows, 1);
  settings.train_on = TrainOn::All;
  EXPECT_THAT(shown("a.jsonl", R"({"messages": [{"role": "user", "content": "1"},
                                  {"role": "assistant", "content": "2", "weight": 0}]})"),
              ElementsAre("<s>⟦user: 1</s>assistant: ⟧2</s>"));
}

TEST_F(Unseen, ATextThatSpellsOutItsEndAndThenANewlineEndsOnce) {
  EXPECT_THAT(shown("a.jsonl", R"({"text": "A</s>\n"}
                                  {"prompt": "P", "completion": "A</s>\n"})"),
              ElementsAre("<s>⟦A</s>⟧", "<s>P⟦A</s>⟧"));
  EXPECT_THAT(shown("a.txt", "A</s>\n"), ElementsAre("<s>⟦A</s>⟧"));
  use("kto");
  EXPECT_THAT(shown("a.jsonl", R"({"prompt": "P", "completion": "A</s>\n", "label": true})"),
              ElementsAre("desirable:\n<s>P⟦A</s>⟧"));
  use("seq2seq");
  EXPECT_EQ(load("a.csv", "source,target\nP,A</s> ")[0].labels,
            load("a.csv", "source,target\nP,A")[0].labels);
}

TEST_F(Unseen, ATokensMissingLabelIsCountedUnlessAMaskHidesIt) {
  use("token_classification");
  for (const std::string missing : {"null", "NaN", "Infinity"}) {
    for (const std::string input : {R"("sequence": "MKV")", R"("input_ids": [5, 6, 7])"}) {
      const std::string row = "{" + input + R"(, "labels": [1, )" + missing + ", 0]";
      SCOPED_TRACE(row);
      settings.label_mask_field = "";
      EXPECT_THAT(warnings(row + "}"), ElementsAre(HasSubstr("had labels that are null")));
      EXPECT_THAT(load("a.jsonl", row + "}")[0].labels, Each(AnyOf(0, 1, kIgnoredLabel)));
      settings.label_mask_field = "known";
      EXPECT_THAT(warnings(row + R"(, "known": "101"})"), IsEmpty());
    }
  }
}

TEST_F(Unseen, ATablesListsAreReadAsThoseOfJsonAre) {
  EXPECT_THAT(load("a.tsv",
                   "messages\tid\n"
                   R"([{"role": "user", "content": "Q", "name": NaN}, )"
                   R"({"role": "assistant", "content": "A"}])"
                   "\t1\n")
                  .findings()
                  .warnings,
              ElementsAre(HasSubstr("read as null: `messages`")));
  use("token_classification");
  const Dataset tagged = load("a.csv", "sequence,labels\nMKV,\"['H', None, 'E']\"\n");
  EXPECT_THAT(tagged.findings().class_names, ElementsAre("E", "H"));
  EXPECT_THAT(tagged.findings().warnings, ElementsAre(HasSubstr("labels that are null")));
}

TEST_F(Unseen, ANullThatChangesTheLossIsCounted) {
  for (const std::string name : {"labels", "completion_mask", "assistant_masks", "loss_mask"}) {
    EXPECT_THAT(warnings(R"({"input_ids": [5, 6, 7], ")" + name + R"(": null})"),
                ElementsAre(HasSubstr("as if it lacked them: `" + name + "`")));
  }
  use("reward");
  EXPECT_THAT(warnings(R"({"chosen": "C", "rejected": "R", "margin": NaN})"),
              ElementsAre(HasSubstr("as if it lacked them: `margin`")));
}

TEST_F(Unseen, LabelsOfCharactersWithinATokenAreCounted) {
  use_model("bert", "token_classification");
  EXPECT_THAT(warnings(R"({"text": "the", "labels": "OBO"})"),
              ElementsAre(HasSubstr("labels that no token takes")));
}

TEST_F(Unseen, EveryObjectiveCountsEmptyQuestions) {
  const std::string turns =
      R"([{"role": "system", "content": "S"}, {"role": "user", "content": ""})";
  const std::vector<std::pair<std::string, std::string>> rows = {
      {"causal_lm", R"("prompt": "", "completion": "one two")"},
      {"causal_lm", R"("system": "S", "instruction": " ", "output": "O")"},
      {"causal_lm", R"("instruction": "I", "history": [[null, "b"]], "output": "O")"},
      {"causal_lm", R"("messages": )" + turns + R"(, {"role": "assistant", "content": "A"}])"},
      {"causal_lm", R"("messages": [{"role": "assistant", "content": "A"}])"},
      {"grpo", R"("prompt": [{"role": "system", "content": "S"}])"},
      {"seq2seq", R"("source": "", "target": "T")"},
      {"dpo", R"("system": "S", "prompt": "", "chosen": "C", "rejected": "R")"},
      {"kto", R"("prompt": )" + turns + R"(], "completion": "C", "label": true)"},
      {"grpo", R"("prompt": )" + turns + "]"}};
  for (const auto& [objective, columns] : rows) {
    use(objective);
    EXPECT_THAT(warnings("{" + columns + "}"), ElementsAre(HasSubstr("an empty or missing prompt")))
        << objective << ": " << columns;
  }
  use("causal_lm");
  EXPECT_THAT(warnings(R"({"instruction": "", "input": "J", "output": "O"})"), IsEmpty());
}

TEST_F(Unseen, ACallsNumbersAreTrainedAsWrittenOrElseCounted) {
  settings.chat_template = "chatml";
  const auto row = [](const std::string& number) {
    return R"({"note": NaN, "messages": [{"role": "user", "content": "Q"}, {"role": "assistant", )"
           R"("tool_calls": [{"name": "f", "arguments": {"n": )" +
           number + "}}]}]}";
  };
  for (const std::string number : {"1234567890123456789", "-123456789012345678901234"}) {
    EXPECT_THAT(shown("a.jsonl", row(number)), ElementsAre(HasSubstr(R"("n": )" + number + "}")));
    EXPECT_THAT(warnings(row(number)), Each(Not(HasSubstr("null"))));
  }
  EXPECT_THAT(warnings(row("-Infinity")), Contains(HasSubstr("read as null: `messages`")));
  EXPECT_EQ(load("a.jsonl", R"({"text": "T", "id": [123456789012345678901234]})")[0].id,
            R"(["123456789012345678901234"])");
}

TEST_F(Unseen, AProteinHasTheSameTokensInAnyCaseAndAnyFormat) {
  use("sequence_classification");
  const Ids upper = load("a.fasta", ">p\nMKV<mask>L\n", Purpose::Prediction)[0].ids;
  EXPECT_EQ(upper.size(), 7);
  EXPECT_EQ(load("a.csv", "sequence\nmkV<mask>l*\n", Purpose::Prediction)[0].ids, upper);
  EXPECT_EQ(load("a.fasta", ">p\nmkv<mask>l\n", Purpose::Prediction)[0].ids, upper);
  use("token_classification");
  EXPECT_EQ(load("a.csv", "sequence,labels\nmkv,HEC").fingerprint(),
            load("a.csv", "sequence,labels\nMKV,HEC").fingerprint());
}

TEST_F(Unseen, ARowThatIsMostlyUnknownCharactersIsRefused) {
  use("sequence_classification");
  EXPECT_THAT(refusal_of([&] { load("a.csv", "sequence\nM蛋白质K\n", Purpose::Prediction); }),
              HasSubstr("line 2: most of \"M蛋白质K\" is characters that"));
  EXPECT_THAT(warnings(R"({"sequence": "MKVJ", "label": 0.5})"),
              ElementsAre(HasSubstr("does not know")));
  EXPECT_THAT(warnings(R"({"sequence": "M<unk>", "label": 0.5})"), IsEmpty());
  task = "seq2seq";
  EXPECT_THAT(refusal("a.csv", "source,target\nMKV,蛋白质\n"), HasSubstr("does not know"));
}

}  // namespace
}  // namespace shardtune::data
