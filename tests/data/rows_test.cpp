// Which tokens the rows of each task become, and which of them are trained.

#include <sndfile.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "data/audio/clip.h"
#include "data/audio/log_mel.h"
#include "data/encoding/printed_list.h"
#include "data/fixture.h"
#include "objectives/tasks/kind_of_labels.h"
#include "support/sound.h"

namespace shardtune::data {
namespace {

using Causal = DataTest;

constexpr std::string_view kChat =
    R"({"messages": [{"role": "user", "content": "1"}, {"role": "assistant", "content": "2"},)"
    R"( {"role": "user", "content": "3"}, {"role": "assistant", "content": "4"}]})";

TEST_F(Causal, TextPromptAndChatRowsGetTheIdsOfTransformers) {
  const Dataset dataset = load_source({test::source_path("tests/fixtures/data/rows.jsonl")});
  std::string lines;
  for (int64_t i = 0; i < dataset.size(); ++i)
    lines += objective()->to_json(dataset[i]).dump(Json::Style::Spaced) + "\n";
  EXPECT_EQ(lines, read_file(test::source_path("tests/fixtures/data/examples.jsonl")));
}

TEST_F(Causal, TheEndTokenIsTrainedWhenItIsAlsoThePadToken) {
  folder.write("model/tokenizer.json", read_file(request.tokenizer_folder / "tokenizer.json"));
  folder.write("model/tokenizer_config.json", R"({"eos_token": "</s>", "pad_token": "</s>"})");
  request.tokenizer_folder = folder / "model";
  model.pad_id = 2;
  const Dataset dataset = load("a.jsonl", R"({"prompt": "1", "completion": "2"})");
  EXPECT_EQ(dataset[0].labels.back(), 2);
  EXPECT_THAT(dataset.findings().end_ids, ElementsAre(2));
  EXPECT_THAT(refusal("a.jsonl", kChat), HasSubstr("set chat_template"));
}

TEST_F(Causal, StartAndEndTokensAppearOnce) {
  EXPECT_THAT(shown("a.jsonl", R"({"text": "<s>1</s>"}
{"prompt": "<s>1", "completion": "2</s>"}
{"prompt": "1</s>", "completion": ""})"),
              ElementsAre("<s>⟦1</s>⟧", "<s>1⟦2</s>⟧", "<s>1</s>⟦</s>⟧"));
  EXPECT_THAT(shown("a.jsonl", kChat),
              ElementsAre("<s>user: 1</s>assistant: ⟦2</s>⟧user: 3</s>assistant: ⟦4</s>⟧"));
}

TEST_F(Causal, ATokenAcrossTheJoinBelongsToTheAnswer) {
  EXPECT_THAT(shown("a.jsonl", R"({"prompt": "Say: ", "completion": "the"})"),
              ElementsAre("<s>Say:⟦ the</s>⟧"));
}

TEST_F(Causal, PredictionGetsThePromptThatTrainingSawAndNoAnswer) {
  for (const std::string_view row :
       {kChat, std::string_view(R"({"prompt": "1", "completion": "4"})"),
        std::string_view(R"({"instruction": "1", "input": "2", "output": "4"})")}) {
    const Example asked = load("a.jsonl", row, Purpose::Prediction)[0];
    EXPECT_EQ(asked.ids, load("a.jsonl", row)[0].prompt) << row;
    EXPECT_EQ(asked.ids, asked.prompt);
    EXPECT_EQ(asked.reference, "4");
  }
  const auto tokenized = R"({"id": 7, "input_ids": [1, 5, 6], "labels": [-100, -100, 6]})";
  EXPECT_THAT(load("a.jsonl", tokenized, Purpose::Prediction)[0].ids, ElementsAre(1, 5));
  EXPECT_EQ(load("a.jsonl", tokenized, Purpose::Prediction)[0].id, "7");
  settings.max_length = 3;
  EXPECT_THAT(shown("a.txt", "12345\n\n6\n", Purpose::Prediction), ElementsAre("<s>45", "<s>6"));
}

TEST_F(Causal, PromptFormatChoosesHowPromptsAreWritten) {
  const std::string alpaca = R"({"instruction": "1", "input": "2", "output": "3", "text": "x"})";
  EXPECT_THAT(shown("a.jsonl", alpaca), ElementsAre("<s>user: 1\n\n2</s>assistant: ⟦3</s>⟧"));
  EXPECT_EQ(load("a.jsonl", alpaca).findings().prompt_format, PromptFormat::Chat);
  settings.prompt_format = PromptFormat::Raw;
  EXPECT_THAT(shown("a.jsonl", alpaca), ElementsAre("<s>1\n\n2\n\n⟦3</s>⟧"));
  settings.prompt_format = PromptFormat::Chat;
  EXPECT_THAT(shown("a.csv", "prompt,completion\n1,3"),
              ElementsAre("<s>user: 1</s>assistant: ⟦3</s>⟧"));
  settings.prompt_format = PromptFormat::Auto;
  use_model("gpt2", "causal_lm");
  EXPECT_THAT(
      shown("a.jsonl", alpaca)[0],
      HasSubstr("request.\n\n### Instruction:\n1\n\n### Input:\n2\n\n### Response:\n⟦3</s>⟧"));
}

TEST_F(Causal, TrainOnChoosesTheLabels) {
  settings.train_on = TrainOn::All;
  EXPECT_THAT(shown("a.csv", "prompt,completion\n1,2"), ElementsAre("<s>⟦12</s>⟧"));
  settings.train_on = TrainOn::Completion;
  EXPECT_THAT(refusal("a.csv", "text\n1"), HasSubstr("train_on is completion"));
}

TEST_F(Causal, OptionsNameOtherColumns) {
  const std::string table = "question,answer\n1,2";
  EXPECT_THAT(refusal("a.csv", table), AllOf(HasSubstr(R"(its columns are "question", "answer")"),
                                             HasSubstr("dataset_text_field")));
  settings.dataset_text_field = "question";
  EXPECT_THAT(shown("a.csv", table), ElementsAre("<s>⟦1</s>⟧"));
  settings.target_field = "answer";
  EXPECT_THAT(shown("a.csv", table), ElementsAre("<s>1⟦2</s>⟧"));
}

TEST_F(Causal, ANullOptionalColumnIsEmptyAndANullAnswerIsRefused) {
  settings.prompt_format = PromptFormat::Raw;
  const std::string rows = repeat(R"({"instruction": "1", "input": null, "output": "3"}
{"instruction": "1", "output": "3"}
)",
                                  10'000) +
                           "{\"instruction\": \"1\", \"input\": \"2\", \"output\": \"3\"}\n";
  const Dataset dataset = load("a.jsonl", rows);
  ASSERT_EQ(dataset.size(), 20'001);
  EXPECT_THAT(shown(dataset.subset({0, 19'999, 20'000})),
              ElementsAre("<s>1\n\n⟦3</s>⟧", "<s>1\n\n⟦3</s>⟧", "<s>1\n\n2\n\n⟦3</s>⟧"));
  EXPECT_THAT(refusal("a.jsonl", rows + R"({"instruction": "1", "output": null})"),
              HasSubstr("line 20002: `output` is null"));
}

TEST_F(Causal, RowsThatLoseTheirAnswerAreCountedAndAllOfThemAreRefused) {
  settings.max_length = 16;
  const std::string long_row = repeat("1", 40) + ",2\n";
  const Dataset dataset = load("a.csv", "prompt,completion\n" + repeat("1,2\n", 7) + long_row);
  EXPECT_EQ(dataset.findings().cut_rows, 1);
  EXPECT_THAT(
      dataset.findings().warnings,
      Contains(AllOf(HasSubstr("1 of 8 rows was left with no label"), HasSubstr("line 9"))));
  EXPECT_THAT(refusal("a.csv", "prompt,completion\n" + repeat(long_row, 8)),
              AllOf(HasSubstr("no token is trainable"), HasSubstr("raise max_length")));
}

TEST_F(Causal, LongRowsAreCutWithNoEndTokenDroppedOrRefused) {
  settings.max_length = 4;
  const std::string table = "prompt,completion\n1,2\n1,23\n";
  EXPECT_THAT(shown("a.csv", table), ElementsAre("<s>1⟦2</s>⟧", "<s>1⟦23⟧"));
  settings.long_rows = LongRows::Drop;
  EXPECT_THAT(shown("a.csv", table), ElementsAre("<s>1⟦2</s>⟧"));
  EXPECT_EQ(load("a.csv", table).findings().dropped_rows, 1);
  settings.long_rows = LongRows::Error;
  settings.skip_bad_rows = true;
  EXPECT_THAT(refusal("a.csv", table), HasSubstr("line 3: it has 5 tokens but max_length is 4"));
}

TEST_F(Causal, SkippedRowsAreCountedNamedAndKeepTheirNumbers) {
  settings.skip_bad_rows = true;
  const Dataset dataset =
      load("a.jsonl", "{\"text\": \"a\"}\n{\n{\"text\": null}\n{\"text\": \"b\"}");
  EXPECT_EQ(dataset.findings().skipped_rows, 2);
  EXPECT_THAT(dataset.findings().warnings, Contains(HasSubstr("line 3: `text` is null")));
  EXPECT_EQ(dataset[1].row, 3);
  EXPECT_THAT(refusal("a.jsonl", "{\"x\": 1}"),
              AllOf(HasSubstr("no row is left"), HasSubstr("\"x\"")));
}

TEST_F(Causal, TokenizedRowsNeedNoTokenizerAndAreUsedAsTheyAre) {
  request.tokenizer_folder = folder / "none";
  const Dataset dataset = load("a.jsonl", R"({"input_ids": [9, 8, 7], "labels": [-100, 5, -100]}
{"input_ids": [9, 8]}
{"input_ids": [0, 9, 8], "labels": [0, 9, 8], "attention_mask": [0, 1, 1]}
{"input_ids": [9, 8], "completion_mask": [0, 1]})");
  EXPECT_THAT(dataset[0].ids, ElementsAre(9, 8, 7));
  EXPECT_THAT(dataset[0].labels, ElementsAre(-100, 5, -100));
  EXPECT_THAT(dataset[1].labels, ElementsAre(9, 8));
  EXPECT_THAT(dataset[2].labels, ElementsAre(9, 8));
  EXPECT_THAT(dataset[3].labels, ElementsAre(-100, 8));
  EXPECT_EQ(dataset.sizes(1).labels, 1);
}

TEST_F(Causal, BadTokenizedRowsAreRefused) {
  EXPECT_THAT(refusal("a.jsonl", R"({"input_ids": [1, 301]})"),
              HasSubstr("token id 301 is outside"));
  EXPECT_THAT(refusal("a.jsonl", R"({"input_ids": [1, -100]})"), HasSubstr("token id -100"));
  EXPECT_THAT(refusal("a.jsonl", R"({"input_ids": [1, 2], "labels": [1, -1]})"),
              HasSubstr("label -1"));
  EXPECT_THAT(refusal("a.jsonl", R"({"input_ids": [1, 2], "labels": [1]})"),
              HasSubstr("1 entries for 2"));
  EXPECT_THAT(refusal("a.jsonl", R"({"input_ids": [1, 2.5]})"), HasSubstr("32-bit integers"));
  EXPECT_THAT(refusal("a.jsonl", R"({"input_ids": []})"), HasSubstr("has no tokens"));
  EXPECT_THAT(refusal("a.jsonl", R"({"input_ids": [1]})"), HasSubstr("no token is trainable"));
  request.vocabulary = 10;
  EXPECT_THAT(refusal("a.csv", "text\nz"), HasSubstr("outside the model's vocabulary of 10"));
}

TEST_F(Causal, AnUnusedLabelColumnGetsAWarning) {
  EXPECT_THAT(load("a.csv", "text,label\na,good").findings().warnings,
              ElementsAre(HasSubstr("task: sequence_classification")));
}

TEST_F(Causal, ShareGptRowsBecomeMessagesWithCallsAndTools) {
  settings.chat_template = folder.write(
      "t.jinja",
      "{{ tools[0].function.name if tools }}{% for m in messages %}[{{ m.role }}]{{ m.content }}"
      "{% if 'tool_calls' in m %}{{ m.tool_calls[0].function | tojson }}{% endif %}</s>{% endfor %}"
      "{% if add_generation_prompt %}[assistant]{% endif %}");
  const std::string expected =
      R"(f[system]0</s>[user]1</s>[assistant]⟦{"name": "f", "arguments": {"x": 1.0}}</s>⟧)"
      "[tool]2</s>[assistant]⟦3</s>⟧";
  EXPECT_THAT(shown("a.json", R"([
    {"system": "0", "tools": "[{\"name\": \"f\"}]", "conversations": [
      {"from": "human", "value": "1"},
      {"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"x\": 1.0}}"},
      {"from": "observation", "value": "2"}, {"from": "gpt", "value": "3"}]},
    {"tools": [{"name": "f"}], "messages": [
      {"role": "system", "content": "0"}, {"Role": "User", "content": "1", "tool_calls": null},
      {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"x\": 1.0}"}}]},
      {"role": "tool", "content": "2"}, {"role": "assistant", "content": "3"}]}])"),
              ElementsAre(expected, expected));
}

TEST_F(Causal, AnswersInsideAConversationalPromptAreNotTrained) {
  EXPECT_THAT(shown("a.jsonl", R"({"prompt": [{"role": "user", "content": "1"},
    {"role": "assistant", "content": "2"}, {"role": "user", "content": "3"}],
    "completion": [{"role": "assistant", "content": "4"}]})"),
              ElementsAre("<s>user: 1</s>assistant: 2</s>user: 3</s>assistant: ⟦4</s>⟧"));
}

TEST_F(Causal, AnAnswerOfWeightZeroIsNotTrained) {
  EXPECT_THAT(shown("a.jsonl", R"({"messages": [{"role": "user", "content": "1"},
    {"role": "assistant", "content": "2", "weight": 1}, {"role": "user", "content": "3"},
    {"role": "assistant", "content": "4", "weight": 0}]})"),
              ElementsAre("<s>user: 1</s>assistant: ⟦2</s>⟧user: 3</s>assistant: 4</s>"));
}

TEST_F(Causal, ATableMayHoldConversationsAsJson) {
  settings.dataset_text_field = "messages";
  EXPECT_THAT(shown("a.tsv",
                    "messages\n"
                    R"([{"from": "human", "value": "1"}, {"from": "gpt", "value": "2"}])"),
              ElementsAre("<s>user: 1</s>assistant: ⟦2</s>⟧"));
}

TEST_F(Causal, BrokenTurnsAreRefusedByNumber) {
  EXPECT_THAT(refusal("a.jsonl", R"({"messages": [{"role": "asistant", "content": "1"}]})"),
              HasSubstr("line 1: turn 1 of `messages`: unknown role \"asistant\""));
  EXPECT_THAT(refusal("a.jsonl", R"({"messages": [{"role": "user"}]})"), HasSubstr("`content`"));
  EXPECT_THAT(refusal("a.jsonl", R"({"messages": []})"), HasSubstr("has no turns"));
}

class Classifier : public DataTest {
 protected:
  Classifier() { use_model("esm", "sequence_classification"); }

  Head head_for(const Source& source) {
    settings.train_file = {source.files};
    settings.train_labels_file = source.labels_files;
    return objectives::head_for_labels(request, model);
  }

  Dataset labelled(const std::vector<std::string>& labels, char separator = ',') {
    std::string table = fmt::format("sequence{}label\n", separator);
    for (const std::string& label : labels) table += fmt::format("MK{}{}\n", separator, label);
    return load("a.csv", table);
  }
};

TEST_F(Classifier, NamesAreClassesInSortedOrderAndValidationKeepsThem) {
  const Path train = folder.write("t.csv", "text,label\nM,pos\nK,neg\nL, neu\n");
  const TrainingData data = load_both(train, folder.write("v.csv", "text,label\nM,pos\n"));
  EXPECT_THAT(data.train.findings().class_names, ElementsAre("neg", "neu", "pos"));
  EXPECT_THAT(data.validation[0].labels, ElementsAre(2));
  const Path odd = folder.write("v.csv", "text,label\nM,meh\n");
  EXPECT_THAT(
      refusal_of([&] { load_both(train, odd); }),
      HasSubstr("v.csv, line 2: the label \"meh\" is not one of the 3 classes (neg, neu, pos)"));
  settings.class_names = {"pos", "neg"};
  EXPECT_THAT(labelled({"neg"})[0].labels, ElementsAre(1));
  EXPECT_THAT(labelled({"1"})[0].labels, ElementsAre(1));
}

TEST_F(Classifier, IntegersAreIdsAndFractionsAreRegression) {
  EXPECT_EQ(labelled({"10", "2.0"}).findings().num_labels, 11);
  EXPECT_THAT(labelled({"10", "2.0"})[1].labels, ElementsAre(2));
  EXPECT_THAT(labelled({"True", "FALSE", "true"})[2].labels, ElementsAre(1));
  EXPECT_EQ(labelled({"1", "-2.5e-1"}).findings().num_labels, 1);
  EXPECT_EQ(labelled({"1", "-2.5e-1"})[1].target, -0.25F);
  EXPECT_EQ(labelled({"1", "2,5"}, ';')[1].target, 2.5F);
  settings.num_labels = 1;
  EXPECT_EQ(labelled({"1", "3"})[1].target, 3);
  settings.num_labels = 4;
  EXPECT_EQ(labelled({"0"}).findings().num_labels, 4);
  EXPECT_THAT(refusal_of([&] { labelled({"4"}); }), HasSubstr("not one of the 4 classes"));
}

TEST_F(Classifier, UnicodeSpellingsOfALabelAreOneLabel) {
  EXPECT_THAT(labelled({"café", "cafe\u0301", "no", "ｎｏ"}).findings().class_names,
              ElementsAre("café", "no"));
  EXPECT_THAT(labelled({"ｎｏ", "yes", "no"}).findings().class_names, ElementsAre("no", "yes"));
  EXPECT_EQ(labelled({"\u22120.5"})[0].target, -0.5F);
}

TEST_F(Classifier, ASpreadsheetsTotalRowGetsAWarning) {
  EXPECT_THAT(load("a.csv", "text,label\nM,0.5\nK,1\nTOTAL,1.5\n").findings().warnings,
              Contains(HasSubstr("line 4, looks like a total")));
}

TEST_F(Classifier, DoubtfulLabelsAreRefused) {
  const auto why = [&](const std::vector<std::string>& labels) {
    return refusal_of([&] { labelled(labels); });
  };
  EXPECT_THAT(why({"0.5", "1.5", "N/A"}), HasSubstr("line 4: regression needs a number"));
  EXPECT_THAT(why({"0.5", "\"1,234\""}), HasSubstr("line 3: regression needs a number"));
  EXPECT_THAT(why({"0", "1", "?"}), HasSubstr("line 4: the label \"?\""));
  EXPECT_THAT(why({"-1", "1"}), HasSubstr("class_names"));
  EXPECT_THAT(why({"pos", "neg", "Pos"}), HasSubstr("differs only in case"));
  EXPECT_THAT(why({"pos", "neg", "pos."}), HasSubstr("line 4: the label \"pos.\" differs"));
  EXPECT_THAT(refusal_of([&] { labelled({"0,5", "1.200"}, ';'); }), HasSubstr("is ambiguous"));
  EXPECT_THAT(refusal("a.jsonl", R"({"text": "M", "label": "1.5"})"),
              HasSubstr("fractions in quotes"));
  EXPECT_THAT(why({"pos", "pos"}), HasSubstr("every label is \"pos\""));
  EXPECT_THAT(why({"pos", "neg", ""}), HasSubstr("line 4: `label` is null or empty"));
}

TEST_F(Classifier, ASpreadsheetsAmountsAreNotTakenForClasses) {
  for (const std::string amount : {"1,234.5", "1.234,5", "1\u00a0234,5", "1'234", "1,234,567",
                                   "$2.50", "-3,5 €", "12.5%", "$100", "(1.50)"}) {
    EXPECT_THAT(refusal_of([&] {
                  labelled({"7", amount}, ';');
                }),
                AllOf(HasSubstr("line 3"), HasSubstr("write a plain number")))
        << amount;
  }
  EXPECT_EQ(labelled({"3.4.21.1", "1.1.1.1"}).findings().num_labels, 2);
  EXPECT_EQ(labelled({"10%", "20%"}).findings().num_labels, 2);
  EXPECT_EQ(labelled({"$5", "$10", "$5", "$10"}).findings().num_labels, 2);
  settings.class_names = {"$2.50", "$5.00"};
  EXPECT_THAT(labelled({"$5.00"})[0].labels, ElementsAre(1));
}

TEST_F(Classifier, WhatStandsForNoValueIsNoClassUnlessItIsListed) {
  for (const std::string failed : {"NaN", "#N/A", "#DIV/0!"})
    EXPECT_THAT(refusal_of([&] {
                  labelled({"pos", "neg", failed});
                }),
                HasSubstr("line 4"))
        << failed;
  settings.class_names = {"pos", "NaN"};
  EXPECT_THAT(labelled({"NaN"})[0].labels, ElementsAre(1));
}

TEST_F(Classifier, APointThatMayMarkThousandsIsCounted) {
  EXPECT_THAT(labelled({"1.234", "980", "0.125"}, ';').findings().warnings,
              ElementsAre(HasSubstr("1 of 3 rows had a number such as 1.234")));
  EXPECT_TRUE(labelled({"1.234", "980"}).findings().warnings.empty());
}

TEST(PrintedList, ItsItemsAreTheSameWhoeverPrintedIt) {
  const auto items = [](std::string_view list) {
    std::vector<std::string> texts;
    for (const Cell& item : printed_items(list, list.starts_with('[')))
      texts.push_back(item.kind == Cell::Kind::Null ? "(null)" : item.text);
    return texts;
  };
  for (const char* list :
       {R"(["caf\u00e9", "x, y", null, "None"])", "['café', 'x, y', None, 'None']",
        "['café' 'x, y'\n nan 'None']", "[café,\"x, y\",NaN,'None']"})
    EXPECT_THAT(items(list), ElementsAre("café", "x, y", "(null)", "None")) << list;
  EXPECT_THAT(items("men's wear, women's, None"), ElementsAre("men's wear", "women's", "None"));
  EXPECT_THAT(items(R"(["B x",""])"), ElementsAre("B x", ""));
  EXPECT_THAT(items("[men's wear, women's wear]"), ElementsAre("men's wear", "women's wear"));
  EXPECT_THAT(items(R"(["it's\xa0so", 'a\'"\\x'])"), ElementsAre("it's\u00a0so", R"(a'"\x)"));
  EXPECT_THAT(items("[ ]"), ElementsAre());
}

TEST_F(Classifier, ACutSequenceKeepsItsSpecialTokens) {
  settings.max_length = 4;
  const Dataset dataset = load("a.csv", "sequence,label\nMKLV,0\nMK,1\n");
  EXPECT_EQ(dataset[0].ids, dataset[1].ids);
  EXPECT_EQ(dataset.findings().cut_rows, 1);
}

TEST_F(Classifier, ResidueLabelsLineUpAfterSpecialTokensMasksAndCuts) {
  task = "token_classification";
  EXPECT_THAT(
      shown("a.csv", "sequence,labels\nMKL,HEC\nM K L,H E C\nM??L,\"['H', 'E', 'E', 'C']\"\n"),
      ElementsAre("<cls> M⟦H⟧ K⟦E⟧ L⟦C⟧ <eos>", "<cls> M⟦H⟧ K⟦E⟧ L⟦C⟧ <eos>",
                  "<cls> M⟦H⟧ <unk>⟦E⟧ L⟦C⟧ <eos>"));
  EXPECT_THAT(load("a.jsonl", R"({"sequence": "MKL", "labels": [2, -100, 0]})")[0].labels,
              ElementsAre(-100, 2, -100, 0, -100));
  EXPECT_THAT(load("a.csv", "sequence\nMK", Purpose::Prediction)[0].labels,
              ElementsAre(-100, 0, 0, -100));
  EXPECT_THAT(refusal("a.csv", "sequence,labels\nMKL,HE"), HasSubstr("2 labels for 3 residues"));
  settings.label_mask_field = "resolved";
  settings.max_length = 5;
  EXPECT_THAT(shown("a.csv", "sequence,labels,resolved\nMKLV,HECC,0111"),
              ElementsAre("<cls> M K⟦E⟧ L⟦C⟧ <eos>"));
}

TEST_F(Classifier, AWordsLabelGoesOnItsFirstToken) {
  use_model("bert", "token_classification");
  const std::string words = R"({"text": "The fig's", "tokens": ["The", "fig's"])";
  EXPECT_THAT(shown("a.jsonl", words + R"(, "ner_tags": ["O", "B"]})"),
              ElementsAre("[CLS] the⟦O⟧ f⟦B⟧ ##i ##g [UNK] s [SEP]"));
  EXPECT_THAT(load("a.jsonl", words + "}", Purpose::Prediction)[0].labels,
              ElementsAre(-100, 0, 0, -100, -100, -100, -100, -100));
  EXPECT_THAT(refusal("a.jsonl", words + R"(, "tags": ["O", "B", "B"]})"),
              HasSubstr("3 labels for 2 words"));
  EXPECT_THAT(refusal("a.jsonl", R"({"tokens": ["a", "\u200b"], "tags": [0, 1]})"),
              HasSubstr("a character that the tokenizer drops"));
}

TEST_F(Classifier, FastaLabelsComeFromAPatternOrASecondFile) {
  const Path sequences = folder.write("s.fasta", ">a L=x\nMK\n>b\nLV\n");
  const auto why = [&](const Source& source) { return refusal_of([&] { load_source(source); }); };
  EXPECT_THAT(why({sequences}), HasSubstr("label_pattern or train_labels_file"));
  settings.label_pattern = "L=.";
  EXPECT_THAT(why({sequences}), HasSubstr("has no group"));
  settings.label_pattern = "L=(.)";
  EXPECT_THAT(why({sequences}), HasSubstr("line 3: label_pattern does not match the header \"b\""));
  EXPECT_THAT(load("a.csv", "text,label\nM,1").findings().warnings,
              ElementsAre(HasSubstr("not FASTA")));
  EXPECT_THAT(why({folder / "a.csv", sequences}), HasSubstr("not FASTA"));
  const Source paired{sequences, folder.write("l.fasta", ">b SET=train\nHH\n>a\nH\nE\n")};
  ASSERT_EQ(head_for(paired), Head::Token);
  task = "token_classification";
  EXPECT_THAT(shown(load_source(paired)),
              ElementsAre("<cls> M⟦H⟧ K⟦E⟧ <eos>", "<cls> L⟦H⟧ V⟦H⟧ <eos>"));
  EXPECT_THAT(why({sequences, folder.write("l.fasta", ">a\nHE\n")}),
              HasSubstr("no labels for the id \"b\""));
}

TEST_F(Classifier, TheLabelColumnShowsTheTask) {
  const auto task_of = [&](std::string_view table) {
    return head_for({folder.write("a.csv", table)});
  };
  EXPECT_EQ(task_of("sequence,labels\nMKLV,0110"), Head::Token);
  EXPECT_EQ(task_of("input_ids,labels\n[1 2],[0 1]"), Head::Token);
  EXPECT_EQ(task_of("sequence,labels\nMKLV,membrane"), Head::Sequence);
}

using TextToText = DataTest;

TEST_F(TextToText, TheDecoderReadsItsStartTokenAndThenTheLabels) {
  use_model("flan_t5", "seq2seq");
  const Example tokenized =
      load("a.jsonl", R"({"input_ids": [7, 2], "labels": [8, -100, 2, -100]})")[0];
  EXPECT_THAT(tokenized.source, ElementsAre(7, 2));
  EXPECT_THAT(tokenized.ids, ElementsAre(0, 8, 0));
  EXPECT_THAT(tokenized.labels, ElementsAre(8, -100, 2));
  EXPECT_THAT(load("a.csv", "source\n1", Purpose::Prediction)[0].ids, ElementsAre(0));
  settings.max_length = settings.max_target_length = 3;
  EXPECT_THAT(
      shown("a.csv", "source,target\n1,2\n1234,567\n"),
      ElementsAre("encoder: 1</s>\ndecoder: <pad>⟦2</s>⟧", "encoder: 12</s>\ndecoder: <pad>⟦567⟧"));
}

class Speech : public DataTest {
 protected:
  Speech() {
    use_model("whisper_30s", "speech");
    settings.language = "English";
  }

  static constexpr int kMp3 = 0x230000 | 0x0082;  // older headers lack the names
  static bool has_mp3() { return std::string_view(sf_version_string()) >= "libsndfile-1.1"; }

  // A 1 kHz tone.
  void write_tone(const std::string& name, int rate, int channels, double seconds,
                  int format = SF_FORMAT_WAV | SF_FORMAT_PCM_16) {
    std::vector<double> samples;
    for (int n = 0; n < rate * seconds; ++n) {
      samples.insert(samples.end(), channels, 0.5 * std::sin(2000 * std::numbers::pi * n / rate));
    }
    SF_INFO info{.samplerate = rate, .channels = channels, .format = format};
    SNDFILE* file = sf_open((folder / name).c_str(), SFM_WRITE, &info);
    ASSERT_NE(file, nullptr) << sf_strerror(nullptr);
    sf_write_double(file, samples.data(), std::ssize(samples));
    sf_close(file);
  }
};

TEST_F(Speech, TheStartTokenComesOnceThenLanguageTaskAndText) {
  write_tone("a.wav", 16000, 1, 0.1);
  const Dataset dataset = load("a.csv", "file_name,transcription,language\na.wav,1,\na.wav,1,de\n");
  const int32_t text = dataset[0].labels[3];
  EXPECT_THAT(dataset[0].ids, ElementsAre(1, 2, 5, 6, text));
  EXPECT_THAT(dataset[0].labels, ElementsAre(2, 5, 6, text, 0));
  EXPECT_THAT(dataset[1].prompt, ElementsAre(1, 3, 5, 6));
  EXPECT_EQ(dataset.sizes(0).source_tokens, 1500);
  settings.speech_task = SpeechTask::Translate;
  EXPECT_THAT(load("a.csv", "audio\na.wav", Purpose::Prediction)[0].ids, ElementsAre(1, 2, 4, 6));
  settings.language = "klingon";
  EXPECT_THAT(refusal("a.csv", "audio,text\na.wav,1"), HasSubstr("language \"klingon\""));
  settings.language = "";
  EXPECT_THAT(refusal("a.csv", "audio,text\na.wav,1"), HasSubstr("must be told the language"));
}

TEST_F(Speech, RateChannelsAndFormatDoNotMoveATone) {
  write_tone("0.wav", 16000, 1, 1);
  write_tone("1.wav", 8000, 1, 1);
  write_tone("2.wav", 44100, 2, 1);
  write_tone("3.flac", 8000, 2, 1, SF_FORMAT_FLAC | SF_FORMAT_PCM_16);
  std::string listing = "audio,text\n0.wav,a\n1.wav,a\n2.wav,a\n3.flac,a\n";
  if (has_mp3()) {
    write_tone("4.mp3", 44100, 1, 1, kMp3);
    listing += "4.mp3,a\n";
  }
  const Dataset dataset = load("a.csv", listing);
  constexpr int kBins = 80;
  constexpr int kBinOfTone = 26;  // 1 kHz is 15 mels, and the bins' centres are 0.5586 mels apart
  for (int64_t i = 0; i < dataset.size(); ++i) {
    const std::vector<float> features =
        make_batch(*objective(), Examples::of(dataset), std::vector{i}).features;
    ASSERT_EQ(features.size(), 3000 * kBins);
    int frames = 0;
    for (auto frame = features.begin(); frame != features.end(); frame += kBins) {
      const auto peak = std::max_element(frame, frame + kBins);
      if (*peak > 1.2 && peak - frame == kBinOfTone) ++frames;
    }
    EXPECT_NEAR(frames, 100, 1) << "clip " << i;
  }
}

TEST_F(Speech, AClipOverThirtySecondsIsNeverTrainedOn) {
  write_tone("full.wav", 8000, 1, 30);
  write_tone("long.wav", 8000, 1, 31);
  const std::string listing = "audio,text\nfull.wav,a\nlong.wav,b\n";
  EXPECT_THAT(refusal("a.csv", listing),
              AllOf(HasSubstr("line 3"), HasSubstr("long.wav lasts 31.00 s")));
  settings.skip_bad_rows = true;
  EXPECT_EQ(load("a.csv", listing).size(), 1);
  EXPECT_THAT(load("a.csv", listing).findings().warnings, Contains(HasSubstr("long.wav")));
  write_tone("long.wav", 8000, 1, 1);
  EXPECT_EQ(load("a.csv", listing).size(), 2) << "the cache must notice a mended clip";
}

TEST_F(Speech, ALongClipIsPredictedInStretchesThatEndAtPauses) {
  const Dataset dataset =
      load("long.wav",
           test::wav_of({{500, 10}, {0, 2}, {500, 12}, {0, 0.4}, {700, 22}, {0, 0.4}, {900, 25}}),
           Purpose::Prediction);
  std::vector<int64_t> bounds = {0};
  for (int64_t i = 0; i < dataset.size(); ++i) {
    EXPECT_EQ(dataset[i].stretch.first, bounds.back());
    bounds.push_back(dataset[i].stretch.end);
  }
  EXPECT_THAT(bounds, ElementsAre(0, 24'200 * 16, 46'600 * 16, 71'800 * 16));

  const Dataset alone = load("end.wav", test::wav_of({{0, 0.2}, {900, 25}}), Purpose::Prediction);
  EXPECT_TRUE(make_batch(*objective(), Examples::of(dataset), std::vector<int64_t>{2}).features ==
              make_batch(*objective(), Examples::of(alone), std::vector<int64_t>{0}).features);
}

TEST_F(Speech, SoundWithoutAPauseIsCutWithinTheLimitAndLeavesNoScrap) {
  for (const int rate : {8000, 22050}) {
    for (const auto& [seconds, stretches] : {std::pair{30.0, 1}, {30.001, 2}, {95.0, 4}}) {
      write_tone("a.flac", rate, 2, seconds, SF_FORMAT_FLAC | SF_FORMAT_PCM_16);
      const Dataset dataset = load("a.csv", "audio\na.flac", Purpose::Prediction);
      ASSERT_EQ(dataset.size(), stretches) << rate << " Hz, " << seconds << " s";
      for (int64_t i = 0; i < dataset.size(); ++i) {
        EXPECT_THAT(dataset[i].stretch.end - dataset[i].stretch.first,
                    AllOf(testing::Ge(4.9 * rate), testing::Le(30 * rate)));
      }
    }
  }
}

TEST_F(Speech, AStretchOfACompressedClipIsThatPartOfTheWhole) {
  std::vector formats = {SF_FORMAT_FLAC | SF_FORMAT_PCM_16, SF_FORMAT_OGG | SF_FORMAT_VORBIS};
  if (has_mp3()) formats.push_back(kMp3);
  for (const int format : formats) {
    write_tone("clip", 22050, 1, 4, format);
    const std::vector<float> whole = read_clip(folder / "clip", 30).samples;
    StretchReader reader;
    for (const auto [first, end] :
         {Stretch{33'333, 50'000}, {70'001, std::ssize(whole)}, {7, 9'000}}) {
      EXPECT_TRUE(std::ranges::equal(reader.read(folder / "clip", {first, end}).samples,
                                     std::span(whole).subspan(first, end - first)))
          << "format " << format << ", from " << first;
    }
    EXPECT_THAT(test::refusal_of([&] {
                  reader.read(folder / "clip", {80'000, 99'000});
                }),
                HasSubstr("has become shorter"));
  }
}

TEST_F(Speech, MissingAndBrokenClipsAreRefused) {
  folder.write("bad.wav", "RIFF");
  EXPECT_THAT(refusal("a.csv", "audio,text\nbad.wav,a"), HasSubstr("cannot read the clip"));
  EXPECT_THAT(refusal("a.csv", "audio,text\nnone.wav,a"), HasSubstr("none.wav does not exist"));
}

// The sound and the frames are those of scripts/reference/data_fixtures.py.
TEST(LogMel, FeaturesAreThoseOfTransformers) {
  const std::string bytes = read_file(test::source_path("tests/fixtures/data/log_mel.f32"));
  std::vector<float> expected(bytes.size() / sizeof(float));
  std::memcpy(expected.data(), bytes.data(), bytes.size());
  const std::vector<std::pair<int64_t, std::vector<int>>> cases = {
      {8000, {0, 1, 25, 49, 50, 51, 52, 2999}}, {480000, {0, 1500, 2998, 2999}}};
  std::vector<float> found;
  for (const int64_t bins : {80, 128}) {
    for (const auto& [length, frames] : cases) {
      std::vector<float> sound;
      for (int64_t n = 0; n < length; ++n) {
        const double seconds = static_cast<double>(n) / kSampleRate;
        const double noise = static_cast<double>((n * n * 7919 + n * 104729) % 2003) / 2003 - 0.5;
        const double tone = std::sin(2 * std::numbers::pi * (200 + 120 * seconds) * seconds);
        sound.push_back(static_cast<float>(0.5 * tone + 0.01 * noise));
      }
      const std::vector<float> features = log_mel(sound, 3000, bins);
      for (const int frame : frames) {
        found.insert(found.end(), features.begin() + frame * bins,
                     features.begin() + (frame + 1) * bins);
      }
    }
  }
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i)
    ASSERT_NEAR(found[i], expected[i], 1e-3) << "value " << i;
}

}  // namespace
}  // namespace shardtune::data
