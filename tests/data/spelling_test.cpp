// Text that only looks plain is kept and counted, or cleaned if clean_text asks for that.

#include "core/regex.h"
#include "data/fixture.h"

namespace shardtune::data {
namespace {

using ::testing::IsEmpty;

// As JSON spells them, each beside its plain form.
const std::vector<std::pair<std::string, std::string>> kSpellings = {
    {R"(a\u00a0b)", "a b"},      {"a\u00a0b", "a b"},          {R"(cafe\u0301)", "caf\u00e9"},
    {"cafe\u0301", "caf\u00e9"}, {"\u304b\u3099", "\u304c"},   {"\u1100\u1161", "\uac00"},
    {"10\u202fAM", "10 AM"},     {R"(it\u2019s)", "it's"},     {"it\u2019s", "it's"},
    {R"(a \u2013 b)", "a - b"},  {"a \u2013 b", "a - b"},      {R"(\uFF41)", "a"},
    {"\uff3a\uff5a", "Zz"},      {R"(\"\uff41\\)", R"(\"a\\)"}};

std::string text_row(const std::string& text) { return R"({"text": ")" + text + R"("})"; }

std::string turns(const std::string& answer) {
  return R"([{"role": "user", "content": "Q"}, {"role": "assistant", "content": ")" + answer +
         R"("}])";
}

std::string chat_row(const std::string& answer) { return R"({"messages": )" + turns(answer) + "}"; }

class Spelling : public DataTest {
 protected:
  void expect_cleaned(std::string_view file, const std::string& written, const std::string& plain) {
    settings.clean_text = false;
    const std::vector<std::string> expected = shown(load(file, plain));
    settings.clean_text = true;
    const Dataset cleaned = load(file, written);
    EXPECT_EQ(shown(cleaned), expected) << written.substr(0, 100);
    EXPECT_THAT(cleaned.findings().warnings, testing::Not(Contains(HasSubstr("as it is written"))));
  }
};

TEST_F(Spelling, IsKeptAndCountedByDefault) {
  for (const auto& [written, plain] : kSpellings) {
    for (const auto row : {text_row, chat_row}) {
      EXPECT_THAT(load("a.jsonl", row(written)).findings().warnings,
                  ElementsAre(HasSubstr("as it is written; set clean_text: true")))
          << row(written);
    }
    EXPECT_NE(shown(load("a.jsonl", text_row(written))), shown(load("b.jsonl", text_row(plain))));
  }
}

TEST_F(Spelling, IsCleanedOnRequest) {
  for (const auto& [written, plain] : kSpellings) {
    for (const auto row : {text_row, chat_row}) expect_cleaned("a.jsonl", row(written), row(plain));
  }
}

TEST_F(Spelling, WhatIsMeantIsNeitherCountedNorCleaned) {
  for (const std::string& row :
       {std::string(R"({"prompt": "The caf\u00e9 is", "completion": " open."})"),
        text_row(R"(1914\u20131918\uff0c\u2018so\u2019 it's)"),
        text_row("\u2018사과\u2019를, \u2018好\u2019的"),
        text_row("q\u0301, which has no composed form"), text_row(R"([not \"\\u JSON\", \" ])"),
        text_row(R"([INST] s = \"it\\u2019s\".split(\" , \") [/INST])"),
        chat_row(R"(say \"a\" or \"b\")")}) {
    settings.clean_text = false;
    EXPECT_THAT(load("a.jsonl", row).findings().warnings, IsEmpty()) << row;
    expect_cleaned("a.jsonl", row, row);
  }
}

TEST_F(Spelling, PaddingIsKeptAndCountedByDefault) {
  for (const auto row : {text_row, chat_row}) {
    const Dataset dataset = load("a.jsonl", row(R"( say \"a\" )"));
    EXPECT_THAT(dataset.findings().warnings, ElementsAre(HasSubstr("a space at both ends")));
    EXPECT_THAT(shown(dataset), ElementsAre(HasSubstr(R"( say "a" )")));
  }
}

TEST_F(Spelling, PaddingIsRemovedOnRequest) {
  for (const auto row : {text_row, chat_row}) {
    expect_cleaned("a.jsonl", row(R"( say \"a\" )"), row(R"(say \"a\")"));
    expect_cleaned("a.jsonl", row(R"(\u00a0a\u00a0)"), row("a"));
  }
  expect_cleaned("a.csv", "instruction,output\n Q? , A \n", "instruction,output\nQ?,A\n");
  use_model("llama", "dpo");
  const auto pair = [](const std::string& answer) {
    return R"({"prompt": "Q", "rejected": {"from": "gpt", "value": "No"}, )"
           R"("chosen": {"from": "gpt", "weight": 1, "value": ")" +
           answer + R"("}})";
  };
  expect_cleaned("a.jsonl", pair(" Yes "), pair("Yes"));
}

TEST_F(Spelling, PaddingIsFoundInEveryWholeText) {
  settings.chat_template =
      folder
          .write("own.jinja",
                 "{% for m in messages %}{{ m.role }}:{{ m.reasoning_content }}|"
                 "{{ m.content }}{{ eos_token }}{% endfor %}"
                 "{% if add_generation_prompt %}assistant:{% endif %}")
          .string();
  const std::string asked = R"({"messages": [{"role": "user", "content": "Q"}, )";
  for (const std::string& row :
       {std::string(R"({"instruction": "I", "history": [["Q", "@"]], "output": "O"})"),
        asked + R"({"role": "assistant", "content": [{"type": "text", "text": "@"}]}]})",
        asked + R"({"role": "assistant", "content": "A", "reasoning_content": "@"}]})"}) {
    const Regex mark("@");
    settings.clean_text = false;
    EXPECT_THAT(load("a.jsonl", mark.replace_all(row, " a ")).findings().warnings,
                Contains(HasSubstr("a space at both ends")))
        << row;
    expect_cleaned("a.jsonl", mark.replace_all(row, " a "), mark.replace_all(row, "a"));
  }
}

TEST_F(Spelling, AnAnswerThatOnlyLooksLikeTurnsKeepsItsSpaces) {
  const std::string row =
      Json{{"prompt", "Q"}, {"completion", "[\n  {\"from\": \"Oban\", \"value\": \" 12 \"}\n]"}}
          .dump();
  EXPECT_THAT(load("a.jsonl", row).findings().warnings, IsEmpty());
  expect_cleaned("a.jsonl", row, row);
}

TEST_F(Spelling, APairKeepsThePromptThatItsSidesShare) {
  use_model("llama", "dpo");
  const auto row = [](std::string_view chosen, std::string_view rejected) {
    return Json{{"chosen", chosen}, {"rejected", rejected}}.dump();
  };
  expect_cleaned("a.jsonl", row(" It is red. ", " It is blue."),
                 row(" It is red.", " It is blue."));
  expect_cleaned("a.jsonl", row("It is red.", " It is blue. "), row("It is red.", "It is blue."));
}

TEST_F(Spelling, RemovingPaddingNeverJoinsAPromptToItsAnswer) {
  for (const std::string objective : {"causal_lm", "kto"}) {
    use_model("llama", objective);
    const auto row = [](std::string_view prompt, std::string_view answer) {
      return Json{{"prompt", prompt}, {"completion", answer}, {"label", true}}.dump();
    };
    for (const std::string& written : {row(" It is ", "Lima"), row(" It is ", " Lima"),
                                       row("It is", " Lima "), row(" It is ", " Lima ")})
      expect_cleaned("a.jsonl", written, row("It is", " Lima"));
    EXPECT_THAT(load("a.jsonl", row(" It is ", "Lima")).findings().warnings,
                Contains(HasSubstr("only padding parted from its prompt")));
    expect_cleaned("a.jsonl", row("It is\n", " Lima "), row("It is\n", "Lima"));
    expect_cleaned("a.jsonl", row("It is Li", "ma"), row("It is Li", "ma"));
    settings.prompt_format = PromptFormat::Chat;
    expect_cleaned("a.jsonl", row(" It is ", " Lima "), row("It is", "Lima"));
    settings.prompt_format = PromptFormat::Auto;
  }
}

TEST_F(Spelling, RemovingPaddingNeverJoinsAPrefixToItsSource) {
  use_model("llama", "seq2seq");
  settings.source_prefix = "say:";
  expect_cleaned("a.jsonl", R"({"source": " a ", "target": " b "})",
                 R"({"source": " a", "target": "b"})");
}

TEST_F(Spelling, IndentationIsCountedAndNeverRemoved) {
  for (const auto row : {text_row, chat_row}) {
    settings.clean_text = false;
    const std::vector<std::string> kept = shown(load("a.jsonl", row("    return x ")));
    settings.clean_text = true;
    const Dataset dataset = load("a.jsonl", row("    return x "));
    EXPECT_EQ(shown(dataset), kept);
    EXPECT_THAT(dataset.findings().warnings, ElementsAre(HasSubstr("a space at both ends")));
  }
}

TEST_F(Spelling, PartsAndArgumentsKeepTheirSpaces) {
  settings.chat_template = "chatml";
  const std::string row =
      R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}, )"
      R"({"type": "text", "value": " b "}, {"type": "text", "text": "c"}]}, )"
      R"({"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": "f", )"
      R"("arguments": {"role": "x", "content": " | "}}}]}]})";
  expect_cleaned("a.jsonl", row, row);
  EXPECT_THAT(shown(load("a.jsonl", row)),
              ElementsAre(AllOf(HasSubstr("a b c"), HasSubstr(" | "))));
}

TEST_F(Spelling, ACallsArgumentsAreCleanedInEitherForm) {
  settings.chat_template = "chatml";
  const auto call = [](const std::string& arguments) {
    return R"({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "tool_calls": [)"
           R"({"type": "function", "function": {"name": "f", "arguments": )" +
           arguments + "}}]}]}";
  };
  const std::string plain = call(R"({"a": "it's", "sep": " | "})");
  expect_cleaned("a.jsonl", call(R"({"a": "it\u2019s", "sep": " | "})"), plain);
  expect_cleaned("a.jsonl", call(R"("{\"a\": \"it\\u2019s\", \"sep\": \" | \"}")"), plain);
}

TEST_F(Spelling, EveryColumnThatIsTokenizedIsCleaned) {
  for (
      const auto& [objective, row] : std::vector<std::pair<std::string, std::string>>{
          {"causal_lm",
           R"({"system": "@", "instruction": "@", "input": "@", "history": [["@", "@"]], "output": "@"})"},
          {"causal_lm",
           R"({"conversations": [{"from": "human", "value": "@"}, {"from": "gpt", "value": "@"}]})"},
          {"seq2seq", R"({"instruction": "@", "input": "@", "output": "@"})"},
          {"dpo", R"({"prompt": "@", "chosen": "@ a", "rejected": "@ b"})"},
          {"kto", R"({"prompt": "@", "completion": "@", "label": true})"}}) {
    use_model("llama", objective);
    const Regex mark("@");
    expect_cleaned("a.jsonl", mark.replace_all(row, "it\u2019s"), mark.replace_all(row, "it's"));
  }
  use_model("llama", "causal_lm");
  settings.target_field = "label";
  expect_cleaned("a.jsonl", R"({"prompt": "P", "label": "it\u2019s"})",
                 R"({"prompt": "P", "label": "it's"})");
}

TEST_F(Spelling, TurnsInATableAreCleaned) {
  const auto table = [](const std::string& answer) {
    std::string quoted;
    for (const char c : turns(answer)) quoted.append(c == '"' ? 2 : 1, c);
    return "messages\n\"" + quoted + "\"\n";
  };
  expect_cleaned("a.csv", table(R"(it\u2019s)"), table("it's"));
}

TEST_F(Spelling, ADocumentIsCleanedAcrossItsPassages) {
  std::string written;
  std::string plain;
  for (int line = 0; line < 10000; ++line) {
    written += "it\u2019s a\u00a0cafe\u0301 \u2013 so ";
    plain += "it's a caf\u00e9 - so ";
  }
  expect_cleaned("a.txt", written, plain);
}

TEST_F(Spelling, ARefusalThatCleaningWouldMendSaysSo) {
  use_model("esm", "sequence_classification");
  const auto row = [](const std::string& text) {
    return Json{{"text", text}, {"label", 0.5}}.dump();
  };
  EXPECT_THAT(refusal("a.jsonl", row("\uff2d\uff2b")), HasSubstr("set clean_text: true"));
  EXPECT_THAT(refusal("a.jsonl", row("蛋白质")), testing::Not(HasSubstr("clean_text")));
  expect_cleaned("a.jsonl", row("\uff2d\uff2b"), row("MK"));
}

TEST_F(Spelling, LabelsAndIdsStayAsTheyAre) {
  use_model("gpt2", "sequence_classification");
  settings.clean_text = true;
  const Dataset dataset = load("a.jsonl", R"({"text": "a", "label": "it\u2019s", "id": "\uff41"}
                                             {"text": "b", "label": "other", "id": "b"})");
  EXPECT_THAT(dataset.findings().class_names, Contains("it\u2019s"));
  EXPECT_EQ(dataset[0].id, "\"\uff41\"");
}

}  // namespace
}  // namespace shardtune::data
