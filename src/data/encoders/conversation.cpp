#include "data/encoders/conversation.h"

#include <array>
#include <utility>

#include "core/error.h"
#include "core/json.h"
#include "core/text.h"
#include "data/encoders/columns.h"
#include "data/readers/json.h"

namespace shardtune::data {
namespace {

constexpr auto kRoles = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"system", "system"},
     {"developer", "developer"},
     {"user", "user"},
     {"human", "user"},
     {"assistant", "assistant"},
     {"gpt", "assistant"},
     {"chatgpt", "assistant"},
     {"bot", "assistant"},
     {"model", "assistant"},
     {"tool", "tool"},
     {"observation", "tool"},
     {"function", "tool"},
     {"function_response", "tool"},
     {"ipython", "ipython"},
     {"function_call", "function_call"}});

// Many templates drop a turn whose role they do not know, so a stray one must not reach them.
std::string_view role_of(const Cell& cell) {
  const std::string spelling = column_key(text_of(cell));
  for (const auto& [name, role] : kRoles) {
    if (spelling == name) return role;
  }
  refuse("unknown role {}; use system, user, assistant or tool", excerpt(cell.text));
}

// ShareGPT keeps a call, or a list of them, as JSON in the turn's text.
Message call_message(const Cell& value) {
  std::vector<std::string> calls;
  for (const Cell& call : is_list(value) ? json_elements(value.text) : std::vector{value}) {
    const Row members{.cells = json_members(call.text)};
    if (members.filled({"name"}) == nullptr) refuse("a function call has no `name`");
    calls.push_back(fmt::format(R"({{"type":"function","function":{}}})", call.text));
  }
  return {
      "assistant", "",
      fmt::format(R"({{"role":"assistant","content":"","tool_calls":[{}]}})", join(calls, ","))};
}

Message message_of(const Cell& item) {
  if (item.kind != Cell::Kind::Object) refuse("it must be an object but is {}", item.kind_name());
  const Row turn{.cells = json_members(item.text)};
  const Cell* speaker = turn.filled({"role", "from"});
  if (speaker == nullptr) refuse("it has no `role` or `from`, only {}", turn.column_names());
  const std::string_view role = role_of(*speaker);
  const Cell* content = turn.filled({"content", "value"});
  const Cell* calls = turn.filled({"tool_calls"});
  if (content == nullptr && calls == nullptr) refuse("its `content` or `value` is null or absent");
  if (content != nullptr && role == "function_call") return call_message(*content);

  Message message{.role = std::string(role), .json = R"({"role":)" + Json(role).dump()};
  if (const Cell* weight = turn.filled({"weight"})) {
    message.trained = number_in(weight->text) == 1.0;
    if (!message.trained && number_in(weight->text) != 0.0) refuse("`weight` must be 0 or 1");
  }
  for (const Cell& cell : turn.cells) {
    // Typed files give every turn every key; templates test for a key, not for its being null.
    const bool unused = cell.kind == Cell::Kind::Null || (&cell == calls && cell.text == "[]");
    if (&cell == speaker || (unused && cell.name != "content")) continue;
    const bool is_text = &cell == content && (cell.is_string() || cell.kind == Cell::Kind::Number);
    if (is_text) message.content = cell.text;
    message.json += fmt::format(",{}:{}", Json(&cell == content ? "content" : cell.name).dump(),
                                is_text ? Json(cell.text).dump() : json_of(cell));
  }
  message.json += '}';
  return message;
}

}  // namespace

Message make_message(std::string_view role, std::string_view content) {
  return {std::string(role), std::string(content),
          Json{{"role", role}, {"content", content}}.dump()};
}

std::vector<Message> messages_of(const Cell& cell) {
  if (!is_list(cell)) refuse("`{}` must be a list of turns but is {}", cell.name, cell.kind_name());
  std::vector<Message> messages;
  for (const Cell& item : json_elements(cell.text)) {
    try {
      messages.push_back(message_of(item));
    } catch (const InputError& error) {
      refuse("turn {} of `{}`: {}", messages.size() + 1, cell.name, error.what());
    }
  }
  if (messages.empty()) refuse("`{}` has no turns", cell.name);
  return messages;
}

Conversation conversation_of(const std::vector<Message>& messages, const Row& row) {
  std::vector<std::string> turns;
  const std::string system = optional_text(row, {"system"});
  if (!system.empty() && messages.front().role != "system") {
    turns.push_back(make_message("system", system).json);
  }
  for (const Message& message : messages) turns.push_back(message.json);
  const Cell* tools = row.filled({"tools"});
  return {"[" + join(turns, ",") + "]",
          tools != nullptr && !trim(tools->text).empty() ? json_of(*tools) : ""};
}

}  // namespace shardtune::data
