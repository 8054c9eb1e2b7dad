#include "text/messages.h"

#include "core/error.h"
#include "text/json.h"

namespace shardtune::text {
namespace {

// The value, or what it holds if it is a JSON string. A blank string holds `blank`.
Value unwrapped(const Value& value, std::string_view what, const Value& blank) {
  if (!value.is_string()) return value;
  if (value.string().find_first_not_of(" \t\r\n") == std::string::npos) return blank;
  try {
    return parse_json(value.string());
  } catch (const InputError& error) {
    refuse("{}: {}", what, error.what());
  }
}

Value read_call(const Value& call) {
  if (!call.is_dict()) call.refuse_as("each tool call to be an object");
  if (call["function"].is_dict()) return call.with("function", read_call(call["function"]));
  if (!call["arguments"].is_string()) return call;
  return call.with("arguments",
                   unwrapped(call["arguments"], "a tool call's arguments", Value(Entries())));
}

Value read_calls(const Value& given) {
  const Value calls = unwrapped(given, "tool_calls", Value::none());
  if (!calls.is_true()) return Value::none();
  Items items = calls.is_list() ? calls.items() : Items{calls};
  for (Value& call : items) call = read_call(call);
  return Value(std::move(items));
}

Value read_message(const Value& message) {
  Entries entries;
  for (const auto& [key, given] : message.entries()) {
    const Value value = key == "tool_calls" ? read_calls(given) : given;
    if (value.is_set() || key == "content") entries.emplace_back(key, value);
  }
  Value cleaned(std::move(entries));
  if (!cleaned["role"].is_string()) refuse("it has no role");
  if (!cleaned["content"].is_set() && !cleaned["tool_calls"].is_set()) refuse("it has no content");
  return cleaned;
}

}  // namespace

Items read_messages(std::string_view json) {
  const Value given = parse_json(json);
  if (!given.is_list()) given.refuse_as("the messages to be a list");
  if (given.items().empty()) refuse("the conversation has no messages");
  Items messages;
  for (const Value& message : given.items()) {
    try {
      messages.push_back(read_message(message));
    } catch (const InputError& error) {
      refuse("message {}: {}", messages.size() + 1, error.what());
    }
  }
  return messages;
}

Value read_tools(std::string_view json) {
  const Value none = Value::none();
  const Value given = unwrapped(unwrapped(Value(json), "tools", none), "tools", none);
  if (!given.is_set()) return Value::none();
  if (!given.is_list()) given.refuse_as("the tools to be a list");
  Items tools = given.items();
  for (Value& tool : tools) {
    tool = unwrapped(tool, "a tool", none);
    if (!tool.is_dict()) tool.refuse_as("each tool to be an object");
  }
  return Value(std::move(tools));
}

}  // namespace shardtune::text
