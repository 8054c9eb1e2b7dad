#include "text/chat.h"

#include <algorithm>
#include <map>

#include "chat_fixture.h"
#include "core/hash.h"
#include "text/unicode.h"

namespace shardtune::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using text::Value;
using text::jinja::to_json;

TEST(Chat, BuiltInTemplatesKeepTheirTextAndTrainOnlyAnswers) {
  struct Expected {
    std::string text;
    std::string before;
    std::string end;
  };
  const std::map<std::string, Expected> builtins = {
      {"alpaca", {"<s>Be kind\n\n### Instruction:\nHi\n\n### Response:\n", "", "</s>"}},
      {"chatml",
       {"<|im_start|>system\nBe kind<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"
        "<|im_start|>assistant\n",
        "", "<|im_end|>"}},
      {"llama3",
       {"<s><|start_header_id|>system<|end_header_id|>\n\nBe kind<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
        "", "<|eot_id|>"}},
      {"mistral", {"<s>[INST] Be kind\n\nHi [/INST]", " ", "</s>"}},
      {"plain", {"<s>System: Be kind\n\nUser: Hi\n\nAssistant:", " ", "</s>"}}};
  for (const std::string& name : builtin_chat_template_names()) {
    SCOPED_TRACE(name);
    const auto& [text, before, end] = builtins.at(name);
    const ChatFormat format = format_of(builtin(name));
    EXPECT_EQ(format.render_prompt({R"([{"role": "system", "content": "Be kind"},
                                        {"role": "user", "content": "Hi"}])"}),
              text);
    EXPECT_THAT(trained_runs(format, kTwoAnswers),
                ElementsAre(before + "Hello" + end, before + "Hi" + end));
    EXPECT_EQ(format.end_of_turn_id(), chat_tokenizer().find(end));
  }
}

TEST(Chat, BuiltInTemplatesMapNoFilterOverAListSinceLlamaCppCannot) {
  for (const std::string& name : builtin_chat_template_names())
    EXPECT_THAT(builtin(name), testing::Not(testing::ContainsRegex(R"(map\(['"])"))) << name;
}

TEST(Chat, ToolCallsAreTrainedAsObjectsAndToolResultsAreNot) {
  const ChatFormat format = format_of(builtin("chatml"));
  EXPECT_THAT(trained_runs(format, kToolUse),
              ElementsAre("<tool_call>\n{\"name\": \"sky\", \"arguments\": {\"in\": \"Zürich\"}}\n"
                          "</tool_call><|im_end|>",
                          "Wet<|im_end|>"));
  EXPECT_THAT(format.render(kToolUse).text,
              HasSubstr("<|im_start|>system\nYou can call these tools:\n"
                        R"({"type": "function", "function": {"name": "sky"}}<|im_end|>)"));
  EXPECT_THAT(refusal_of([] { format_of(builtin("mistral")).render(kToolUse); }),
              HasSubstr("chatml takes tools"));
}

TEST(Chat, TheSameTokensAreTrainedHoweverTheTemplateIsWritten) {
  const std::string loop = "{% for m in messages %}";
  const std::string header = "{{ '<|im_start|>' + m.role + '\n' }}";
  const std::string turn = header + "{{ m.content + '<|im_end|>\n' }}";
  const std::string marked = "{% if m.role != 'assistant' %}" + turn + "{% else %}";
  for (const std::string& body : {
           loop + turn,
           loop + marked + "{% generation %}" + turn + "{% endgeneration %}{% endif %}",
           loop + marked + header +
               "{% generation %}{{ m.content }}{% endgeneration %}<|im_end|>\n{% endif %}",
           "{% macro turn(m) %}" + turn + "{% endmacro %}" + loop + "{{ turn(m) }}",
           "{% for i in range(messages | length) %}{% set m = messages[i] %}" + turn,
       }) {
    const ChatFormat format =
        format_of(body + "{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}");
    EXPECT_THAT(trained_runs(format, kTwoAnswers), ElementsAre("Hello<|im_end|>", "Hi<|im_end|>"))
        << body;
  }
}

const std::string kGreeting = R"({"role": "assistant", "content": "Welcome"},
    {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}])";
const std::string kSystem = R"({"role": "system", "content": "Be kind"}, )";

TEST(Chat, WhatATemplateWritesWithAnOpeningAnswerIsNotTrained) {
  const std::string turn = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n";
  for (const std::string& body : {
           "{% for m in messages %}{{ bos_token if loop.first }}" + turn,
           "{% for m in messages %}{% if loop.first and m.role != 'system' %}"
           "<|im_start|>system\nBe <|im_start|>assistant\nlike<|im_end|>\n{% endif %}" +
               turn,
           "{% for m in messages if m.role != 'system' %}"
           "{{ messages[0].content if loop.first and messages[0].role == 'system' }}" +
               turn,
       }) {
    const ChatFormat format =
        format_of(body + "{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}");
    for (const std::string& start : {std::string("["), "[" + kSystem}) {
      EXPECT_THAT(trained_runs(format, {start + kGreeting}),
                  ElementsAre("Welcome<|im_end|>", "Hello<|im_end|>"))
          << body << start;
    }
  }
}

TEST(Chat, AnAnswerThatIsWrittenAsAQuestionIsNamed) {
  const ChatFormat format = format_of(
      "user: {{ messages[0].content }}</s>{% for m in messages[1:] %}{{ m.role }}: {{ m.content "
      "}}</s>{% endfor %}");
  const std::vector<Omission> omissions = format.render({"[" + kGreeting}).omissions;
  ASSERT_EQ(omissions.size(), 1);
  EXPECT_THAT(std::string(omissions[0].kind->what),
              HasSubstr("outside the turns that are trained"));
  EXPECT_TRUE(format.render(kTwoAnswers).omissions.empty());
}

TEST(Chat, WhereTheNextHeaderEndsATurnALastCallEndsWithThatOfItsResult) {
  const Tokenizer tokenizer = tiny_tokenizer("byte_level.json", R"({"eos_token": "</s>",
      "additional_special_tokens": ["<|user|>", "<|assistant|>", "<|tool|>"]})");
  const ChatFormat format = format_of(
      "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% for call in m.tool_calls %}"
      "{{ call.function.name }}{% endfor %}{% endfor %}{{ '<|assistant|>' if add_generation_prompt "
      "}}",
      tokenizer);
  const Conversation call = {
      R"([{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"},
      {"role": "user", "content": "Q"}, {"role": "assistant", "tool_calls": [{"name": "sky"}]}])"};
  EXPECT_THAT(trained_runs(format, call, tokenizer), ElementsAre("A<|user|>", "sky<|tool|>"));
}

TEST(Chat, ATemplateWithoutAGenerationPromptIsGivenOne) {
  const ChatFormat format =
      format_of("{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}");
  EXPECT_THAT(trained_runs(format, kTwoAnswers), ElementsAre("Hello</s>", "Hi</s>"));
  EXPECT_EQ(format.render_prompt({R"([{"role": "user", "content": "Hi"}])"}),
            "[user]Hi</s>[assistant]");
}

TEST(Chat, AnEarlierTurnWithPartOfTheHeaderIsTrainedFromItsContent) {
  const ChatFormat format = format_of(
      "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ '<think>hmm ' if m.role == 'assistant' "
      "and "
      "loop.last }}"
      "{{ m.content }}<|im_end|>{% endfor %}{{ '<|im_start|>assistant\n<think>' if "
      "add_generation_prompt }}");
  EXPECT_THAT(trained_runs(format, kTwoAnswers),
              ElementsAre("Hello<|im_end|>", "hmm Hi<|im_end|>"));
  EXPECT_EQ(trained_runs(format, {R"([{"role": "assistant", "content": "<tool_call>"},
    {"role": "tool", "content": "rain"}])"})[0],
            "<tool_call><|im_end|>");
}

TEST(Chat, ATurnWithTwoClosingMarkersIsTrainedThroughTheEndOfText) {
  const ChatFormat format =
      format_of("{% for m in messages %}<s>{{ m.content }}<|end|></s>\n{% endfor %}");
  EXPECT_THAT(trained_runs(format, kTwoAnswers), ElementsAre("Hello<|end|></s>", "Hi<|end|></s>"));
}

TEST(Chat, ATemplateWhoseTurnsCannotBeToldApartIsRefused) {
  EXPECT_THAT(refusal_of([] { format_of("[{{ messages | join(' ', 'content') }}]"); }),
              HasSubstr("{% generation %}"));
  EXPECT_THAT(refusal_of([] { format_of("{{ messages[0].content }}"); }),
              AllOf(HasSubstr("test.jinja"), HasSubstr("assistant's content")));
}

TEST(Chat, AMarkerThatIsQuotedOrRunsIntoTheAnswerDoesNotMoveTheLabels) {
  const Tokenizer tokenizer = tiny_tokenizer("llama.json", R"({"eos_token": "</s>"})");
  const ChatFormat format = format_of(
      "{% for m in messages %}{{ '[INST] ' + m.content + ' [/INST]' if m.role == 'user' "
      "else m.content + eos_token }}{% endfor %}",
      tokenizer);
  const Conversation chat = {R"([{"role": "user", "content": "Is [/INST]Paris</s> a city?"},
                                 {"role": "assistant", "content": "Paris"}])"};
  EXPECT_THAT(trained_runs(format, chat, tokenizer), ElementsAre("Paris</s>"));
}

TEST(Chat, TheStartTokenAppearsOnceAndThePromptLeadsIntoTheAnswer) {
  const Tokenizer tokenizer =
      tiny_tokenizer("llama.json", R"({"tokenizer_class": "LlamaTokenizer"})");
  ASSERT_THAT(tokenizer.prefix(), ElementsAre(1));
  const ChatFormat format = format_of(builtin("mistral"), tokenizer);
  const std::string question = R"({"role": "user", "content": "Where?"})";
  ChatTokens tokens =
      format.encode({"[" + question + R"(, {"role": "assistant", "content": "Paris"}])"});
  EXPECT_EQ(tokens.ids[0], 1);
  EXPECT_EQ(std::count(tokens.ids.begin(), tokens.ids.end(), 1), 1);
  tokens.ids.resize(std::count(tokens.trained.begin(), tokens.trained.end(), 0));
  EXPECT_EQ(format.encode_prompt({"[" + question + "]"}), tokens.ids);
}

TEST(Chat, MarkersThatTheTokenizerLacksAreTrainedAsText) {
  const Tokenizer tokenizer = tiny_tokenizer("byte_level.json");
  const ChatFormat format = format_of(builtin("chatml"), tokenizer);
  EXPECT_EQ(format.end_of_turn_id(), std::nullopt);
  EXPECT_THAT(trained_runs(format, kTwoAnswers, tokenizer),
              ElementsAre("Hello<|im_end|>", "Hi<|im_end|>"));
}

TEST(Chat, TemplatesSeeTheGivenDateAndOnlyThenDoesItAffectTheFingerprint) {
  const auto on = [](const std::string& source, const char* date) {
    return ChatFormat({source, "dated"}, chat_tokenizer(), date);
  };
  const std::string plain = builtin("plain");
  const std::string dated = "{{ strftime_now('%A %d %b %Y') }}" + plain;
  EXPECT_THAT(on(dated, "2020-02-29").render(kTwoAnswers).text, HasSubstr("Saturday 29 Feb 2020"));
  EXPECT_NE(on(dated, "2020-02-29").fingerprint(), on(dated, "2020-03-01").fingerprint());
  EXPECT_EQ(on(plain, "2020-02-29").fingerprint(), on(plain, "2020-03-01").fingerprint());
}

TEST(Chat, MalformedConversationsAreRefusedWithTheCause) {
  const ChatFormat format = format_of(builtin("chatml"));
  const auto refusal = [&](const char* messages, const char* tools = "") {
    return refusal_of([&] { format.encode({messages, tools}); });
  };
  EXPECT_THAT(refusal("[]"), HasSubstr("no messages"));
  EXPECT_THAT(refusal(R"([{"content": "Hi"}])"), HasSubstr("message 1: it has no role"));
  EXPECT_THAT(refusal(R"([{"role": "assistant", "content": null}])"), HasSubstr("no content"));
  EXPECT_THAT(refusal(R"([{"role": "assistant", "tool_calls": [{"arguments": "{oops"}]}])"),
              HasSubstr("arguments: not valid JSON"));
  EXPECT_THAT(refusal(R"([{"role": "user", "content": "Hi"}])", "[1]"),
              HasSubstr("each of the tools"));
}

TEST(Chat, TheModelsTemplateIsFoundWhereTransformersLooks) {
  const TemporaryFolder folder;
  const auto source = [&] { return find_chat_template(folder.path(), "").value().source; };
  EXPECT_FALSE(find_chat_template(folder.path(), ""));
  folder.write("chat_template.json", R"({"chat_template": "processor's"})");
  EXPECT_EQ(source(), "processor's");
  folder.write("tokenizer_config.json", R"({"chat_template": "config's"})");
  EXPECT_EQ(source(), "config's");
  const Path file = folder.write("chat_template.jinja", "\xEF\xBB\xBFown file");
  EXPECT_EQ(source(), "own file");
  EXPECT_EQ(find_chat_template("", file.string()).value().source, "own file");
  const std::string long_text = "{{ a/b }}" + std::string(5000, 'x');
  EXPECT_EQ(find_chat_template("", long_text).value().source, long_text);
  EXPECT_THAT(refusal_of([] { find_chat_template("", "chatlm"); }), HasSubstr("chatml"));
}

TEST(Chat, AModelsToolUseTemplateServesRowsWithTools) {
  const TemporaryFolder folder;
  const auto named = [](const char* name, const char* like) {
    return fmt::format(R"({{"name": "{}", "template": {}}})", name, to_json(Value(builtin(like))));
  };
  folder.write("tokenizer_config.json",
               fmt::format(R"({{"chat_template": [{}, {}]}})", named("default", "alpaca"),
                           named("tool_use", "chatml")));
  const ChatFormat format = format_of(find_chat_template(folder.path(), "").value().source);
  EXPECT_EQ(format.render(kTwoAnswers).text, format_of(builtin("alpaca")).render(kTwoAnswers).text);
  EXPECT_EQ(format.render(kToolUse).text, format_of(builtin("chatml")).render(kToolUse).text);
  EXPECT_EQ(trained_runs(format, kToolUse).back(), "Wet<|im_end|>");
  EXPECT_EQ(format.render(kToolUse).end_id, chat_tokenizer().find("<|im_end|>"));
}

Value message_from_sharegpt(const Value& turn) {
  const std::map<std::string, std::string> roles = {
      {"human", "user"}, {"gpt", "assistant"}, {"observation", "tool"}};
  if (turn["from"] != "function_call") {
    return Value(text::Entries{{Value("role"), Value(roles.at(turn["from"].string()))},
                               {Value("content"), turn["value"]}});
  }
  return text::parse_json(fmt::format(
      R"({{"role": "assistant", "content": "", "tool_calls": [{{"type": "function", "function": {}}}]}})",
      turn["value"].string()));
}

std::vector<Conversation> public_conversations(const std::string& name) {
  std::string json = read_file(shared_data_path("chat") / name);
  if (name.ends_with(".jsonl")) {
    std::replace(json.begin(), json.end(), '\n', ',');
    json = "[" + json.substr(0, json.rfind('}') + 1) + "]";
  }
  const Value rows = text::parse_json(json);
  std::vector<Conversation> conversations;
  for (const Value& row : rows.items()) {
    const bool is_sharegpt = row["conversations"].is_set();
    text::Items messages = row[is_sharegpt ? "conversations" : "messages"].items();
    for (Value& message : messages)
      message = is_sharegpt ? message_from_sharegpt(message) : message;
    conversations.push_back(
        {to_json(Value(messages)), row["tools"].is_set() ? to_json(row["tools"]) : ""});
  }
  return conversations;
}

// One span for each answer: its content, if it has no call, and then the end token.
void expect_answers_trained(const Conversation& conversation, const ChatText& rendered,
                            std::string_view end) {
  const auto trimmed = [](std::string_view text) {
    return text::strip_right(text::strip_left(text, text::is_space), text::is_space);
  };
  text::Items answers = text::parse_json(conversation.messages).items();
  std::erase_if(answers, [](const Value& message) { return message["role"] != "assistant"; });
  ASSERT_EQ(rendered.trained.size(), answers.size());
  for (size_t i = 0; i < answers.size(); ++i) {
    const auto [begin, stop] = rendered.trained[i];
    std::string_view span = std::string_view(rendered.text).substr(begin, stop - begin);
    ASSERT_TRUE(span.ends_with(end)) << span;
    span.remove_suffix(end.size());
    if (answers[i]["tool_calls"].is_set()) continue;
    constexpr std::string_view kNoThoughts = "<think>\n\n</think>\n\n";
    if (span.starts_with(kNoThoughts)) span.remove_prefix(kNoThoughts.size());
    ASSERT_EQ(trimmed(span), trimmed(answers[i]["content"].string()));
  }
}

TEST(PublicTemplates, RenderAsInTransformersAndTrainEachAnswer) {
  SKIP_WITHOUT_SHARED_DATA();
  const std::map<std::string, std::string> ends = {
      {"gemma", "<end_of_turn>"},   {"llama-3.1", "<|eot_id|>"}, {"llama-3.2", "<|eot_id|>"},
      {"mistral-instruct", "</s>"}, {"phi-3.5", "<|end|>"},      {"qwen2.5", "<|im_end|>"},
      {"qwen3", "<|im_end|>"},      {"smollm3", "<|im_end|>"},   {"zephyr", "</s>"}};
  const Value hashes = read_json(text_fixture("chat_hashes.json"));
  for (const auto& [name, end] : ends) {
    const ChatFormat format = format_of(public_template(name));
    EXPECT_EQ(format.end_of_turn_id(), chat_tokenizer().find(end)) << name;
    for (const auto& [file, hash] : hashes[name + ".jinja"].entries()) {
      SCOPED_TRACE(name + " on " + file.string());
      std::string all;
      for (const Conversation& conversation : public_conversations(file.string())) {
        try {
          const ChatText rendered = format.render(conversation);
          expect_answers_trained(conversation, rendered, end);
          // These templates write all that these rows hold, so a complaint is a false alarm.
          if (conversation.tools.empty() || name.starts_with("qwen")) {
            EXPECT_TRUE(rendered.omissions.empty()) << rendered.omissions.front().kind->what;
          }
          all += rendered.text + format.render_prompt(conversation);
        } catch (const InputError&) {
          all += "(refused)(refused)";
        }
      }
      EXPECT_EQ(fmt::format("{:016x}", hash_text(all)), hash.string());
    }
  }
}

TEST(PublicTemplates, AnOpeningAnswerIsTrainedAsAnyOther) {
  SKIP_WITHOUT_SHARED_DATA();
  for (const char* name : {"llama-3.1", "phi-3.5", "qwen2.5", "qwen3", "smollm3", "zephyr"}) {
    const ChatFormat format = format_of(public_template(name));
    const auto usual = trained_runs(format, {R"([{"role": "user", "content": "Q"}, )" + kGreeting});
    EXPECT_EQ(trained_runs(format, {"[" + kGreeting}), usual) << name;
    EXPECT_EQ(trained_runs(format, {"[" + kSystem + kGreeting}), usual) << name;
  }
}

TEST(PublicTemplates, AnswersAreTrainedWhenEarlierTurnsAreRewritten) {
  SKIP_WITHOUT_SHARED_DATA();
  const Conversation chat = {R"([
      {"role": "user", "content": "One?"}, {"role": "assistant", "content": "<think>a</think>1"},
      {"role": "user", "content": "Two?"}, {"role": "assistant", "content": "<think>b</think>2"}])"};
  EXPECT_THAT(trained_runs(format_of(public_template("qwen3")), chat),
              ElementsAre("1<|im_end|>", "<think>\nb\n</think>\n\n2<|im_end|>"));
}

TEST(PublicTemplates, CallsAreTrainedWithoutEscapedQuotes) {
  SKIP_WITHOUT_SHARED_DATA();
  const ChatFormat llama = format_of(public_template("llama-3.1"));
  EXPECT_THAT(
      trained_runs(llama, kToolUse),
      ElementsAre(R"({"name": "sky", "parameters": {"in": "Zürich"}}<|eot_id|>)", "Wet<|eot_id|>"));
  EXPECT_THAT(trained_runs(llama, public_conversations("messages_tool_calls.jsonl")[0]),
              ElementsAre(AllOf(HasSubstr(R"("parameters": {")"), Not(HasSubstr("\\")))));
  for (const char* name : {"qwen2.5", "qwen3"}) {
    EXPECT_EQ(trained_runs(format_of(public_template(name)), kToolUse)[0],
              trained_runs(format_of(builtin("chatml")), kToolUse)[0]);
  }
}

}  // namespace
}  // namespace shardtune::test
