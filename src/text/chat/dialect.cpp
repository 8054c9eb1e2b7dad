#include "text/chat/dialect.h"

#include <algorithm>

#include "core/error.h"
#include "text/jinja/printing.h"

namespace shardtune::text {
namespace {

// An object that a template merely prints comes out as Python's, which no server parses or sends.
bool writes_soundly(const Renderer& renderer, const Chat& chat, std::string_view value) {
  try {
    const std::string text = renderer.render(chat).text;
    return contains(text, value) && !contains(text, fmt::format("'SampleKey': '{}'", value));
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

// Mistral's templates insist on an id of nine characters.
Chat sample_tool_use() {
  return read_chat({R"([
      {"role": "user", "content": "SampleQuestion"},
      {"role": "assistant", "tool_calls": [
        {"id": "SampleId0", "name": "SampleTool", "arguments": {"SampleKey": "SampleArgument"}}]},
      {"role": "tool", "name": "SampleTool", "tool_call_id": "SampleId0", "content": "SampleResult"},
      {"role": "assistant", "content": "SampleAnswer"}])",
                    R"([{"name": "SampleTool", "description": "A tool.", "parameters": {
        "type": "object", "required": ["SampleKey"],
        "properties": {"SampleKey": {"type": "string", "description": "A key."}}}}])"});
}

Dialect::Dialect(const Renderer& renderer)
    : knows_developer_(contains(renderer.source(), "'developer'") ||
                       contains(renderer.source(), "\"developer\"")) {
  for (const std::string_view key : kReasoningKeys) {
    Chat chat = sample_chat(2);
    chat.messages.back() = chat.messages.back().with(key, Value("SampleThought"));
    if (writes_soundly(renderer, chat, "SampleThought")) reasoning_keys_.push_back(key);
  }
  learn_calls(renderer);

  Chat chat = sample_tool_use();
  Value& result = chat.messages[2];
  result = result.with("content", Value(Entries{{Value("SampleKey"), Value(kSampleResult)}}));
  results_are_text_ = !writes_soundly(renderer, translate(chat), kSampleResult);
}

// Takes the first spelling that works, and the usual one if none does.
void Dialect::learn_calls(const Renderer& renderer) {
  Chat chat = sample_tool_use();
  chat.messages.resize(2);
  for (const bool as_null : {false, true}) {
    for (const bool as_text : {false, true}) {
      silence_is_null_ = as_null;
      arguments_are_text_ = as_text;
      if (writes_soundly(renderer, translate(chat), "SampleArgument")) return;
    }
  }
  silence_is_null_ = arguments_are_text_ = false;
}

Chat Dialect::translate(Chat chat) const {
  for (Value& message : chat.messages) message = translate_message(message);
  return chat;
}

Value Dialect::translate_message(Value message) const {
  if (message["role"] == "developer" && !knows_developer_) {
    return message.with("role", Value("system"));
  }
  if (is_result(message) && results_are_text_ && !message["content"].is_string()) {
    return message.with("content", Value(jinja::to_json(message["content"])));
  }
  for (const std::string_view key : kReasoningKeys) {
    if (reasoning_keys_.empty() || std::ranges::count(reasoning_keys_, key) > 0) continue;
    if (message[key].is_true()) message = with_key_renamed(message, key, reasoning_keys_.front());
  }
  return message["tool_calls"].is_set() ? translate_calls(message) : message;
}

Value Dialect::translate_calls(Value message) const {
  if (silence_is_null_ && message["content"] == "")
    message = message.with("content", Value::none());
  if (!arguments_are_text_) return message;
  Items calls = message["tool_calls"].items();
  for (Value& call : calls) {
    const Value text(jinja::to_json(call["function"]["arguments"]));
    call = call.with("function", call["function"].with("arguments", text));
  }
  return message.with("tool_calls", Value(std::move(calls)));
}

}  // namespace shardtune::text
