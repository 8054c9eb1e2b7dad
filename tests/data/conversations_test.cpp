// The ways in which data sets write a turn.

#include "data/fixture.h"

namespace shardtune::data {
namespace {

class Turns : public DataTest {
 protected:
  Turns() {
    settings.chat_template =
        "{{ tools[0].function.name if tools }}{% for m in messages %}[{{ m.role }}]"
        "{{ m.reasoning_content }}{{ m.content }}{{ m.tool_calls[0].function.name if m.tool_calls "
        "}}"
        "</s>{% endfor %}{{ '[assistant]' if add_generation_prompt }}";
  }

  static std::string row(const std::string& turns, const std::string& columns = "") {
    return "{" + columns + R"("messages": [{"role": "user", "content": "Q"}, )" + turns + "]}";
  }
  static std::string answer(const std::string& keys) {
    return R"({"role": "assistant", )" + keys + "}";
  }
  std::string shown_row(const std::string& json) { return shown("a.jsonl", json).at(0); }
};

TEST_F(Turns, ContentInPartsIsItsText) {
  for (
      const char* content :
      {R"([{"type": "text", "text": "A b"}])", R"(["A", " b"])", R"([{"text": "A b"}])",
       R"([{"type": "output_text", "text": "A", "image": null}, {"type": "text", "content": " b"}])",
       R"([{"type": "thinking", "thinking": "A"}, {"type": "text", "text": " b"}])"}) {
    EXPECT_EQ(shown_row(row(answer(std::string(R"("content": )") + content))),
              "[user]Q</s>[assistant]⟦A b</s>⟧");
  }
}

TEST_F(Turns, ContentThatIsNotTextIsRefusedForWhatItIs) {
  const auto cause = [&](const std::string& keys) { return refusal("a.jsonl", row(answer(keys))); };
  EXPECT_THAT(cause(R"("content": [{"type": "image"}, {"type": "text", "text": "A"}])"),
              AllOf(HasSubstr("only text"), HasSubstr("image")));
  EXPECT_THAT(cause(R"("content": [{"type": "tool_use", "name": "f"}])"),
              HasSubstr("`tool_calls`"));
  EXPECT_THAT(cause(R"("content": {"a": 1})"), HasSubstr("must be text but is an object"));
  EXPECT_THAT(cause(R"("parts": ["A"])"), HasSubstr("its keys are \"role\", \"parts\""));
}

TEST_F(Turns, AResultMayBeAnyJson) {
  for (const std::string result : {R"([{"type": "cafe", "text": "Bo"}])", "[]", "[1, 2]", "true"}) {
    EXPECT_THAT(shown_row(row(R"({"role": "ipython", "content": )" + result + "}, " +
                              answer(R"("content": "A")"))),
                HasSubstr("[tool]" + result + "</s>"));
  }
}

TEST_F(Turns, OpenAisOlderFunctionsAreTools) {
  EXPECT_EQ(
      shown_row(row(answer(R"("content": null, "function_call": {"name": "f", "arguments": "{}"})"),
                    R"("functions": [{"name": "f"}], )")),
      "f[user]Q</s>[assistant]⟦f</s>⟧");
}

TEST_F(Turns, ATableHoldsThemAsJsonAndNotAsPythonPrintsThem) {
  const std::string header = "prompt\tcompletion\n";
  const std::string question = R"([{"role": "user", "content": "Q"}])"
                               "\t";
  EXPECT_THAT(shown("a.tsv", header + question + "[" + answer(R"("content": "A")") + "]\n" +
                                 question + R"([{"from": "Rome"}])"),
              ElementsAre("[user]Q</s>[assistant]⟦A</s>⟧",
                          R"([user]Q</s>[assistant]⟦[{"from": "Rome"}]</s>⟧)"));
  EXPECT_THAT(refusal("a.tsv", header + "[{'role': 'user', 'content': 'Q'}]\tA"),
              HasSubstr("as Python prints it"));
}

TEST_F(Turns, EveryTrainersMarkKeepsAnAnswerOutOfTheLoss) {
  const std::string last = R"(, {"role": "user", "content": "R"}, )" + answer(R"("content": "B")");
  for (const std::string mark :
       {R"("weight": 0.0)", R"("weight": false)", R"("train": false)", R"("training": false)",
        R"("loss": false)", R"("loss_mask": 0)", R"("step_loss_mask": 0)", R"("masked": true)"}) {
    for (const std::string& turn :
         {answer(R"("content": "A", )" + mark),
          R"({"from": "function_call", "value": "{\"name\": \"A\"}", )" + mark + "}"}) {
      EXPECT_EQ(shown_row(row(turn + last)),
                "[user]Q</s>[assistant]A</s>[user]R</s>[assistant]⟦B</s>⟧")
          << turn;
    }
  }
  EXPECT_THAT(
      refusal("a.jsonl", row(answer(R"("content": "A", "train_detail": [{"train": false}])"))),
      HasSubstr("only whole turns"));
}

}  // namespace
}  // namespace shardtune::data
