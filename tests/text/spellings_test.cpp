// One conversation gives one text however it is spelled, and what a template loses is reported.

#include "chat_fixture.h"

namespace shardtune::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

// ChatML, in which `body` writes what is inside the turn of the message `m`.
ChatFormat turns_of(const std::string& body, const std::string& before = "") {
  return format_of(before + "{% for m in messages %}<|im_start|>{{ m.role }}:" + body +
                   "<|im_end|>{% endfor %}{{ '<|im_start|>assistant:' if add_generation_prompt }}");
}

Conversation answered(const std::string& answer_keys, const std::string& tools = "") {
  return {R"([{"role": "user", "content": "Go"}, {"role": "assistant", )" + answer_keys + "}]",
          tools};
}

std::vector<std::string> omissions_of(const ChatFormat& format, const Conversation& conversation) {
  std::vector<std::string> lines;
  for (const Omission& omission : format.render(conversation).omissions) {
    lines.push_back(fmt::format("{}: {}", omission.kind->what, omission.name));
  }
  return lines;
}

auto lost(const std::string& what, const std::string& name) {
  return AllOf(StartsWith(what), EndsWith(": " + name));
}

const std::string kCall = R"("tool_calls": [{"name": "sky", "arguments": {"in": "Bergen"}}])";

TEST(Spellings, OfAToolGiveTheOneThatServersSend) {
  const std::string function =
      R"("name": "sky", "parameters": {"properties": {"in": {"default": null}}})";
  const std::string expected = R"([{"type": "function", "function": {)" + function + "}}]";
  const ChatFormat format = turns_of("{{ m.content }}", "{{ tools | tojson }}");
  for (const std::string& tools : std::vector<std::string>{
           expected, "[{" + function + "}]", "{" + function + "}",
           R"([{"type": "function", )" + function + "}]",
           R"([{"name": "sky", "input_schema": {"properties": {"in": {"default": null}}}}])",
           R"([{"name": "sky", "description": null,
                "parameters": {"properties": {"in": {"default": null, "enum": null}, "at": null}}}])"}) {
    EXPECT_THAT(format.render(answered(R"("content": "A")", tools)).text, StartsWith(expected));
  }
  for (const char* none : {"", "null", "[]", R"("[]")", R"(" ")"}) {
    EXPECT_THAT(format.render(answered(R"("content": "A")", none)).text, StartsWith("null<"));
  }
}

TEST(Spellings, OfACallGiveOneText) {
  const ChatFormat format =
      turns_of("{{ m.content }}{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}");
  const std::string tools =
      R"([{"name": "sky", "parameters": {"properties": {"in": {}, "at": {}}}}])";
  for (
      const char* keys :
      {R"("tool_calls": [{"function": {"name": "sky", "arguments": "{\"in\":1,\"at\":null}"}}])",
       R"("content": null, "tool_calls": [{"name": "sky", "args": {"in": 1, "at": null}, "id": "7"}])",
       R"("content": "", "tool_calls": {"name": "sky", "parameters": {"in": 1, "at": null}})",
       R"("tool_calls": [{"name": "sky", "arguments": {"in": 1, "at": null, "pier": null}}])"}) {
    EXPECT_THAT(trained_runs(format, answered(keys, tools)),
                ElementsAre(R"({"name": "sky", "arguments": {"in": 1, "at": null}}<|im_end|>)"))
        << keys;
  }
}

TEST(Spellings, OfArgumentsFollowWhatTheTemplateCanWrite) {
  for (const std::string call : {"{{ c.function.arguments | tojson }}",
                                 "{{ c.function.arguments }}", "{{ '' + c.function.arguments }}"}) {
    const std::string calls = "{% for c in m.tool_calls %}" + call + "{% endfor %}";
    for (const std::string& body :
         {"{{ '' + m.content }}" + calls,
          "{% if m.content is none %}" + calls + "{% else %}{{ m.content }}{% endif %}"}) {
      EXPECT_THAT(trained_runs(turns_of(body), answered(kCall)),
                  ElementsAre(R"({"in": "Bergen"}<|im_end|>)"))
          << body;
    }
  }
}

TEST(Spellings, OfAResultThatIsAnObjectAreJsonAndNeverPythons) {
  const Conversation chat = {R"([{"role": "tool", "content": {"wet": true}}])"};
  for (const char* body : {"{{ m.content }}", "{{ m.content if m.content is string }}",
                           "{{ m.content | tojson if m.role == 'tool' else m.content }}"}) {
    EXPECT_THAT(turns_of(body).render(chat).text, HasSubstr(R"(tool:{"wet": true}<)")) << body;
  }
}

TEST(Spellings, OfReasoningReachTheKeyThatTheTemplateReads) {
  for (const std::string read : {"reasoning_content", "thinking", "reasoning"}) {
    for (const std::string given : {"reasoning_content", "thinking", "reasoning"}) {
      const ChatFormat format = turns_of("{{ m." + read + " }}{{ m.content }}");
      const Conversation chat = answered(R"("content": "A", ")" + given + R"(": "Hmm. ")");
      EXPECT_THAT(trained_runs(format, chat), ElementsAre("Hmm. A<|im_end|>"));
      EXPECT_THAT(omissions_of(format, chat), IsEmpty());
      EXPECT_THAT(omissions_of(turns_of("{{ m.content }}"), chat),
                  ElementsAre(lost("reasoning", given)));
    }
  }
}

TEST(Spellings, ADevelopersTurnIsTheSystemsUnlessTheTemplateKnowsIt) {
  const Conversation chat = {R"([{"role": "developer", "content": "Be brief"}])"};
  EXPECT_THAT(turns_of("{{ m.content }}").render(chat).text, HasSubstr("system:Be brief"));
  EXPECT_THAT(turns_of("{{ '!' if m.role == 'developer' }}{{ m.content }}").render(chat).text,
              HasSubstr("developer:!Be brief"));
}

TEST(Omissions, NameEachPartThatATemplateSkips) {
  const ChatFormat content_only = turns_of("{{ m.content if m.role != 'tool' }}");
  EXPECT_THAT(omissions_of(content_only, kToolUse),
              ElementsAre(lost("tool_calls", "sky"), lost("turns", "tool"), lost("tools", "sky")));
  EXPECT_THAT(omissions_of(content_only, answered(R"("content": "A", "name": "Bo", "id": "x")")),
              ElementsAre(lost("a message with keys", "name")));
  EXPECT_THAT(omissions_of(turns_of("{{ m.content.split('</think>')[-1] }}"),
                           answered(R"("content": "<think>Go</think>A")")),
              ElementsAre(lost("an answer", "content")))
      << "though the question has the same word";
  EXPECT_THAT(omissions_of(turns_of("{{ m.tool_calls | tojson if m.tool_calls else m.content }}"),
                           answered(R"("content": "One moment", )" + kCall)),
              ElementsAre(lost("an answer", "content")));

  std::vector<Omission> from_prompt;
  content_only.render_prompt(kToolUse, &from_prompt);
  EXPECT_EQ(from_prompt.size(), 3);
}

TEST(Omissions, AreNotRaisedByTrimmingEscapingOrMarks) {
  const ChatFormat format = turns_of(
      "{{ m.content | replace('<think>', '[') | replace('</think>', ']') | replace('/no_think', '')"
      " | trim | tojson }}");
  EXPECT_THAT(
      omissions_of(format, answered(R"("content": " <think>Say \"é\"\n</think>A b /no_think")")),
      IsEmpty());
}

TEST(Variables, OfARowReachTheTemplateAndMoveTheHeader) {
  const ChatTemplate source = {
      "{% set header = '<|im_start|>assistant\n' + ('<think></think>' if quick else '') %}"
      "{% for m in messages %}{{ header if m.role == 'assistant' }}{{ m.content }}<|im_end|>"
      "{% endfor %}{{ header if add_generation_prompt }}{{ note }}"};
  Conversation chat = answered(R"("content": "A")");
  const ChatFormat format(source, chat_tokenizer(), kToday);
  const ChatFormat quick(with_default_variables(source, R"({"quick": true})"), chat_tokenizer(),
                         kToday);
  const std::string slow_text = format.render(chat).text;
  const std::string quick_text = quick.render(chat).text;
  EXPECT_THAT(quick_text, HasSubstr("</think>A"));

  chat.variables = R"({"quick": true, "quik": false, "padding": null})";
  EXPECT_EQ(format.render(chat).text, quick_text);
  EXPECT_THAT(trained_runs(format, chat), ElementsAre("A<|im_end|>"));
  EXPECT_THAT(omissions_of(format, chat), ElementsAre(lost("chat_template_kwargs", "quik")));
  chat.variables = R"({"quick": false})";
  EXPECT_EQ(quick.render(chat).text, slow_text);

  const ChatFormat noted(with_default_variables(source, R"({"note": "it's \"é\"\n%}"})"),
                         chat_tokenizer(), kToday);
  EXPECT_EQ(noted.render(chat).text, slow_text + "it's \"é\"\n%}");
}

TEST(Answers, EndWithOneEndToken) {
  const ChatFormat open_ended = format_of(
      "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}"
      "{{ '<|im_end|>' if add_generation_prompt or not loop.last }}{% endfor %}"
      "{{ '<|im_start|>assistant:' if add_generation_prompt }}");
  for (const ChatFormat& format : {open_ended, turns_of("{{ m.content }}")}) {
    for (const char* keys : {R"("content": "A")", R"("content": "A<|im_end|>\n")"}) {
      EXPECT_THAT(trained_runs(format, answered(keys)), ElementsAre("A<|im_end|>"));
    }
  }
  const ChatFormat closed_twice = format_of(
      "{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}{% else %}{% generation %}"
      "{{ m.content }}<|end|>\n{% endgeneration %}{% endif %}{% endfor %}"
      "{% generation %}</s>{% endgeneration %}");
  EXPECT_EQ(closed_twice.render(answered(R"("content": "A")")).text, "GoA<|end|>\n</s>");
}

TEST(Answers, AroundAResultHoldWhatTheModelWritesAndNoMore) {
  const std::string own = "{{ m.content }}{{ m.tool_calls[0].function.name if m.tool_calls }}";
  const ChatFormat ended_by_headers = format_of(
      "{% set headers = {'user': '<|im_start|>', 'tool': '<|end|>', 'assistant': '<s>'} %}"
      "{% for m in messages %}{{ headers[m.role] }}" +
      own + "{% endfor %}{{ '<s>' if add_generation_prompt }}");
  EXPECT_THAT(trained_runs(ended_by_headers, kToolUse),
              ElementsAre("sky<|end|>", "Wet<|im_start|>"));

  const ChatFormat closing_results = format_of(
      "{% for m in messages %}{% if m.role == 'assistant' %}"
      "{{ '[/results]' if loop.previtem.role == 'tool' else '<s>' }}" +
      own +
      "</s>{% else %}{{ m.content }}{% endif %}{% endfor %}"
      "{{ ('[/results]' if messages[-1].role == 'tool' else '<s>') if add_generation_prompt }}");
  EXPECT_THAT(trained_runs(closing_results, kToolUse), ElementsAre("sky</s>", "Wet</s>"));
}

TEST(Answers, NeverTrainAToolsResult) {
  const std::string own = "{{ m.content }}{{ m.tool_calls[0].function.name if m.tool_calls }}";
  const std::string result = "{{ loop.nextitem.content if m.tool_calls and not loop.last }}";
  EXPECT_THAT(refusal_of([&] { turns_of(own + result).render(kToolUse); }),
              HasSubstr("{% generation %}"));
  EXPECT_THAT(trained_runs(turns_of(own + result), kTwoAnswers),
              ElementsAre("Hello<|im_end|>", "Hi<|im_end|>"));
  const ChatFormat marked = turns_of("{% if m.role == 'assistant' %}{% generation %}" + own +
                                     "{% endgeneration %}{% endif %}" + result);
  EXPECT_THAT(trained_runs(marked, kToolUse), ElementsAre("sky", "Wet<|im_end|>"));
}

TEST(Answers, AreTrainedAroundAResultInsideTheirTurn) {
  // As in Gemma 4, a turn stays open across its calls, and the model writes the opening "<s>".
  const ChatFormat format = format_of(
      "{% for m in messages %}{% if m.role != 'tool' %}"
      "{% if loop.first or loop.previtem.role != 'tool' %}<|im_start|>{{ m.role }}:{% endif %}"
      "{% if m.tool_calls %}{{ m.tool_calls[0].function.name }}<s>"
      "{% if not loop.last %}{{ loop.nextitem.content }}</s>{% endif %}{% endif %}"
      "{% if m.content %}{{ m.content }}<|im_end|>{% endif %}{% endif %}{% endfor %}"
      "{{ '<|im_start|>assistant:' if add_generation_prompt and messages[-1].role != 'tool' }}");
  EXPECT_THAT(trained_runs(format, kToolUse), ElementsAre("sky<s>", "Wet<|im_end|>"));
  const Conversation spoken = {.messages = R"([{"role": "user", "content": "Go"},
      {"role": "assistant", "content": "Wet", "tool_calls": [{"name": "sky", "arguments": {}}]},
      {"role": "tool", "content": "rain"}])"};
  EXPECT_THAT(trained_runs(format, spoken), ElementsAre("sky<s>", "Wet<|im_end|>"));
  EXPECT_TRUE(format.render(spoken).omissions.empty());
}

TEST(Answers, ThatAreWithheldAreNotTrainedEvenBesideAnother) {
  const ChatFormat format = format_of("{% for m in messages %}{{ m.content }}</s>{% endfor %}");
  const Conversation chat = {.messages = R"([{"role": "user", "content": "Go"},
      {"role": "assistant", "content": "Bad"}, {"role": "assistant", "content": "Good"}])",
                             .withheld = {1}};
  EXPECT_THAT(trained_runs(format, chat), ElementsAre("Good</s>"));
}

}  // namespace
}  // namespace shardtune::test
