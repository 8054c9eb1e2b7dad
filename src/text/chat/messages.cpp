#include "text/chat/messages.h"

#include <algorithm>

#include "core/error.h"
#include "text/json.h"

namespace shardtune::text {
namespace {

// The value, or what it holds if it is a JSON string. A blank string holds none.
Value unwrapped(const Value& value, std::string_view what) {
  if (!value.is_string()) return value;
  if (value.string().find_first_not_of(" \t\r\n") == std::string::npos) return Value::none();
  try {
    return parse_json(value.string());
  } catch (const InputError& error) {
    refuse("{}: {}", what, error.what());
  }
}

// A list, one item or none, or a JSON string of that. Each item is an object or a string of one.
Items objects_in(const Value& given, std::string_view what) {
  const Value value = unwrapped(given, what);
  if (!value.is_true()) return {};
  Items items = value.is_list() ? value.items() : Items{value};
  for (Value& item : items) {
    item = unwrapped(item, what);
    if (!item.is_dict()) item.refuse_as(fmt::format("each of the {} to be an object", what));
  }
  return items;
}

template <typename Predicate>
Value without_entries(const Value& dict, const Predicate& is_unwanted) {
  Entries entries = dict.entries();
  std::erase_if(entries, [&](const auto& entry) { return is_unwanted(entry.first, entry.second); });
  return Value(std::move(entries));
}

// In a schema, null means something only as a value that an argument may take.
Value without_padding(const Value& schema) {
  if (schema.is_list()) {
    Items items = schema.items();
    for (Value& item : items) item = without_padding(item);
    return Value(std::move(items));
  }
  if (!schema.is_dict()) return schema;
  Entries entries;
  for (const auto& [key, value] : schema.entries()) {
    if (key == "default" || key == "const") {
      entries.emplace_back(key, value);
    } else if (value.is_set()) {
      entries.emplace_back(key, without_padding(value));
    }
  }
  return Value(std::move(entries));
}

// Gives {name, ...} its envelope. A call's id belongs on that.
Value as_function(const Value& given) {
  if (given["function"].is_set())
    return given.with("function", unwrapped(given["function"], "function"));
  const Value function = without_entries(
      given, [](const Value& key, const Value&) { return key == "type" || key == "id"; });
  const Value wrapped(Entries{{Value("type"), Value("function")}, {Value("function"), function}});
  return given["id"].is_set() ? wrapped.with("id", given["id"]) : wrapped;
}

Value read_tool(const Value& given) {
  Value tool = without_padding(given);
  // A server's own tools, such as {"type": "code_interpreter"}, are not functions.
  if (!tool["function"].is_set() && !tool["name"].is_set()) return tool;
  const Value wrapped = as_function(tool);
  Value function = with_key_renamed(wrapped["function"], "input_schema", "parameters");
  if (function["parameters"].is_string()) {
    function =
        function.with("parameters", unwrapped(function["parameters"], "a tool's parameters"));
  }
  return wrapped.with("function", function);
}

// An argument that is null, and that its tool does not have, is another tool's.
Value without_padding(const Value& arguments, const Value& name, const Items& tools) {
  const auto tool = std::ranges::find_if(
      tools, [&](const Value& each) { return each["function"]["name"] == name; });
  if (tool == tools.end() || !arguments.is_dict()) return arguments;
  const Value& properties = (*tool)["function"]["parameters"]["properties"];
  if (!properties.is_dict()) return arguments;
  return without_entries(arguments, [&](const Value& key, const Value& value) {
    return !value.is_set() && properties.find(key) == nullptr;
  });
}

bool is_null(const Value& /*key*/, const Value& value) { return !value.is_set(); }

Value read_call(const Value& given, const Items& tools) {
  const Value call = as_function(without_entries(given, is_null));
  Value function = without_entries(call["function"], is_null);
  for (const char* spelling : {"parameters", "args", "input"}) {
    function = with_key_renamed(function, spelling, "arguments");
  }
  Value arguments = unwrapped(function["arguments"], "a tool call's arguments");
  if (!function["name"].is_string()) refuse("a tool call has no name");
  arguments =
      arguments.is_set() ? without_padding(arguments, function["name"], tools) : Value(Entries());
  return call.with("function", function.with("arguments", arguments));
}

Value read_message(const Value& given, const Items& tools) {
  Items calls = objects_in(given["tool_calls"], "tool_calls");
  for (Value& call : calls) call = read_call(call, tools);
  Value message = without_entries(
      given.with("tool_calls", calls.empty() ? Value::none() : Value(calls)), is_null);
  if (!message["role"].is_string()) refuse("it has no role");
  if (message["content"].is_set()) return message;
  if (calls.empty()) refuse("it has no content");
  return message.with("content", Value(""));
}

Items read_messages(std::string_view json, const Items& tools) {
  const Value given = parse_json(json);
  if (!given.is_list()) given.refuse_as("the messages to be a list");
  if (given.items().empty()) refuse("the conversation has no messages");
  Items messages;
  for (const Value& message : given.items()) {
    try {
      messages.push_back(read_message(message, tools));
    } catch (const InputError& error) {
      refuse("message {}: {}", messages.size() + 1, error.what());
    }
  }
  return messages;
}

}  // namespace

Chat read_chat(const Conversation& conversation) {
  Items tools = objects_in(unwrapped(Value(conversation.tools), "tools"), "tools");
  for (Value& tool : tools) tool = read_tool(tool);
  return {.messages = read_messages(conversation.messages, tools),
          .tools = tools.empty() ? Value::none() : Value(tools),
          .variables = read_variables(conversation.variables),
          .bytes = conversation.messages.size() + conversation.tools.size() +
                   conversation.variables.size()};
}

Entries read_variables(std::string_view json) {
  constexpr std::string_view kName = "chat_template_kwargs";
  const Value given = unwrapped(unwrapped(Value(json), kName), kName);
  if (!given.is_set()) return {};
  if (!given.is_dict()) given.refuse_as("chat_template_kwargs to be an object");
  for (const char* ours : {"messages", "add_generation_prompt"}) {
    if (given[ours].is_set()) refuse("{} cannot set {}", kName, ours);
  }
  const Value variables = without_entries(given, is_null);
  return variables.entries();
}

Value with_key_renamed(const Value& dict, std::string_view from, std::string_view to) {
  Entries entries = dict.entries();
  if (!dict[from].is_defined() || dict[to].is_defined()) return dict;
  for (auto& [key, value] : entries) {
    if (key == from) key = Value(to);
  }
  return Value(std::move(entries));
}

}  // namespace shardtune::text
