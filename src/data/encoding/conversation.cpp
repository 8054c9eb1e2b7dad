#include "data/encoding/conversation.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/json.h"
#include "core/text.h"
#include "data/encoding/columns.h"
#include "data/encoding/padding.h"
#include "data/readers/json.h"
#include "text/chat/dialect.h"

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
     {"tool_response", "tool"},
     {"ipython", "tool"},
     {"function_call", "function_call"},
     {"tool_call", "function_call"}});

// The keys by which other trainers keep an answer out of the loss, and the value that does so.
constexpr auto kLossSwitches =
    std::to_array<std::pair<std::string_view, bool>>({{"weight", false},
                                                      {"train", false},
                                                      {"training", false},
                                                      {"trainable", false},
                                                      {"loss", false},
                                                      {"loss_mask", false},
                                                      {"step_loss_mask", false},
                                                      {"masked", true}});

// Many templates drop a turn whose role they do not know, so a stray one must not reach them.
std::string_view role_of(const Cell& cell) {
  const std::string spelling = column_key(text_of(cell));
  for (const auto& [name, role] : kRoles) {
    if (spelling == name) return role;
  }
  refuse("unknown role {}; use system, user, assistant or tool", excerpt(cell.text));
}

// Whether the cell keeps its answer from being trained; nothing if it is no such switch.
std::optional<bool> withholds(const Cell& cell) {
  const std::string key = column_key(cell.name);
  if ((key == "train_detail" || key == "training_detail") && cell.text != "[]") {
    refuse("`{}` marks parts of a turn for training, but only whole turns can be left out", key);
  }
  for (const auto& [name, value] : kLossSwitches) {
    if (key != name) continue;
    const std::optional<bool> is_on = truth_in(cell.text);
    if (!is_on) refuse("`{}` must be 0 or 1, or true or false", cell.name);
    return is_on == value;
  }
  return std::nullopt;
}

struct Content {
  std::string text;
  std::string reasoning;
  std::set<std::string> other_keys;  // of its parts
};

// What a part of text holds beside its type and its text.
void read_other_keys(const Row& part, const Cell* text, Content& content) {
  for (const Cell& cell : part.cells) {
    const std::string key = column_key(cell.name);
    if (&cell == text || key == "type" || cell.is_empty()) continue;
    if (key.starts_with("image") || key.starts_with("audio") || key.starts_with("video"))
      refuse("only text can be trained on, and a part of its content has `{}`", cell.name);
    const std::optional<bool> withheld = withholds(cell);
    if (withheld == true) {
      refuse("`{}` keeps a part of its content from training, but only whole turns can be left out",
             cell.name);
    }
    if (!withheld) content.other_keys.insert(cell.name);
  }
}

// A list of parts, such as [{"type": "text", "text": "Hi"}]. Nothing if it is a list of other
// things.
std::optional<Content> content_of_parts(const Cell& list, bool may_be_data) {
  Content content;
  for (const Cell& item : json_elements(list.text)) {
    const Row part{.cells = item.kind == Cell::Kind::Object ? json_members(item.text)
                                                            : std::vector<Cell>()};
    const Cell* named = part.filled({"type"});
    const std::string type = named != nullptr ? named->text : "";
    const Cell* text = part.filled({"text", "content", "value", "thinking"});
    if (text != nullptr && (type == "text" || type == "input_text" || type == "output_text")) {
      content.text += text_of(*text);
    } else if (may_be_data && type != "image" && type != "image_url") {
      return std::nullopt;
    } else if (text != nullptr && (type == "thinking" || type == "reasoning")) {
      content.reasoning += text_of(*text);
    } else if (type.empty() && (item.is_string() || (text != nullptr && part.cells.size() == 1))) {
      content.text += text_of(text != nullptr ? *text : item);
    } else if (type.starts_with("tool_")) {
      refuse(
          "a content part of type `{}` is not read; write calls as `tool_calls`, and each result "
          "as a turn of the role tool",
          type);
    } else {
      refuse("only text can be trained on, and its content has the part {}", excerpt(item.text));
    }
    read_other_keys(part, text, content);
  }
  if (may_be_data && content.text.empty()) return std::nullopt;
  return content;
}

// Writes a turn in OpenAI's spelling of today.
class MessageReader {
 public:
  MessageReader(const Cell& column, const Cell& item)
      : column_(column), turn_{.cells = json_members(item.text)} {}

  Message read() && {
    const Cell* speaker = turn_.filled({"role", "from"});
    if (speaker == nullptr) refuse("it has no `role` or `from`, only {}", turn_.column_names());
    const std::string_view role = role_of(*speaker);
    const Cell* content = turn_.filled({"content", "value", "refusal"});
    const Cell* calls = first_with_items({"tool_calls", "function_call"});
    // ShareGPT keeps a call, or a list of them, as JSON in the text of a turn.
    if (role == "function_call" && calls == nullptr) calls = std::exchange(content, nullptr);
    if (content == nullptr && calls == nullptr) {
      refuse("its `content` or `value` is null or absent; its keys are {}", turn_.column_names());
    }

    message_.role = role == "function_call" ? "assistant" : role;
    add("role", Json(message_.role).dump());
    if (content != nullptr) add_content(*content);
    if (calls != nullptr) add("tool_calls", json_of(*calls));
    message_.is_blank = calls == nullptr && trim(message_.content).empty();
    for (const Cell& cell : turn_.cells) {
      if (&cell != speaker && &cell != content && &cell != calls) add_other(cell);
    }
    message_.json += '}';
    return std::move(message_);
  }

 private:
  const Cell* first_with_items(const Names& names) const {
    for (const std::string& name : names) {
      if (const Cell* cell = turn_.find(name); cell != nullptr && !cell->is_empty()) return cell;
    }
    return nullptr;
  }

  void add(std::string_view key, std::string_view json) {
    message_.json +=
        fmt::format("{}{}:{}", message_.json.empty() ? '{' : ',', Json(key).dump(), json);
  }

  void add_reasoning(std::string_view key, const std::string& text) {
    add(key, Json(text_within(column_, text)).dump());
  }

  void add_content(const Cell& cell) {
    const bool is_result = message_.role == "tool";
    const std::optional<Content> parts =
        cell.kind == Cell::Kind::List ? content_of_parts(cell, is_result) : std::nullopt;
    if (is_result && !parts && !cell.is_string() && cell.kind != Cell::Kind::Number) {
      return add("content", json_of(cell));
    }
    message_.content = text_within(column_, parts ? parts->text : text_of(cell));
    add("content", Json(message_.content).dump());
    if (!parts) return;
    if (!parts->reasoning.empty()) add_reasoning("reasoning_content", parts->reasoning);
    // No template reads these, so each is named as left out.
    for (const std::string& key : parts->other_keys) add("content[]." + key, "true");
  }

  void add_other(const Cell& cell) {
    if (cell.is_empty()) return;  // templates test for a key, not for its being empty
    if (const std::optional<bool> withheld = withholds(cell)) {
      if (*withheld) message_.trained = false;
      // Only answers are trained, so a wish to train another turn stays, to be named as unused.
      if (*withheld || message_.role == "assistant" || cell.name == "weight") return;
    }
    if (cell.is_string() && std::ranges::count(text::kReasoningKeys, cell.name) > 0)
      return add_reasoning(cell.name, cell.text);
    add(cell.name, json_of(cell));
  }

  const Cell& column_;
  Row turn_;
  Message message_;
};

Message message_of(const Cell& column, const Cell& item) {
  if (item.kind != Cell::Kind::Object && !(item.is_string() && trim(item.text).starts_with('{'))) {
    refuse(R"(it must be an object such as {{"role": "user", "content": "Hi"}} but is {})",
           item.kind_name());
  }
  return MessageReader(column, item).read();
}

std::vector<Message> messages_in(const Cell& column, const std::vector<Cell>& items) {
  column.is_used = true;
  std::vector<Message> messages;
  for (const Cell& item : items) {
    column.held_nan |= item.held_nan;
    try {
      messages.push_back(message_of(column, item));
    } catch (const InputError& error) {
      refuse("turn {} of `{}`: {}", messages.size() + 1, column.name, error.what());
    }
  }
  if (messages.empty()) refuse("`{}` has no turns", column.name);
  return messages;
}

bool has_keys_of_turn(std::string_view text, char quote) {
  const auto has = [&](std::string_view key) {
    return text.find(fmt::format("{0}{1}{0}", quote, key)) != std::string_view::npos;
  };
  return (has("role") && (has("content") || has("tool_calls"))) || (has("from") && has("value"));
}

// Empty if the row has no such column.
std::string json_in(const Row& row, const Names& names) {
  const Cell* cell = row.filled(names);
  if (cell == nullptr) return "";
  cell->is_used = true;
  return json_of(*cell);
}

}  // namespace

Message make_message(std::string_view role, std::string_view content) {
  return {.role = std::string(role),
          .content = std::string(content),
          .json = Json{{"role", role}, {"content", content}}.dump(),
          .is_blank = trim(content).empty()};
}

bool holds_turns(const Cell& cell) {
  if (cell.kind == Cell::Kind::List || cell.kind == Cell::Kind::Object) return true;
  return cell.kind == Cell::Kind::Untyped && is_list(cell) &&
         (has_keys_of_turn(cell.text, '"') || has_keys_of_turn(cell.text, '\''));
}

std::vector<Message> messages_of(const Cell& cell) {
  if (cell.is_string() && trim(cell.text).starts_with("[{'")) {
    refuse(
        "`{}` is written as Python prints it, which is not JSON; write it with json.dumps, or "
        "save the rows as JSON Lines",
        cell.name);
  }
  if (!is_list(cell)) refuse("`{}` must be a list of turns but is {}", cell.name, cell.kind_name());
  return messages_in(cell, json_elements(cell.text));
}

Message lone_message_of(const Cell& cell) { return messages_in(cell, {cell}).front(); }

Conversation conversation_of(const std::vector<Message>& messages, const Row& row) {
  Conversation conversation{.tools = json_in(row, {"tools", "functions"}),
                            .variables = json_in(row, {"chat_template_kwargs"})};
  std::vector<std::string> turns;
  if (const Cell* system = row.filled({"system"}); system != nullptr && !system->text.empty()) {
    const Message& first = messages.front();
    if (first.role != "system" && first.role != "developer") {
      turns.push_back(make_message("system", text_of(*system)).json);
    } else if (trim(first.content) == trim(system->text)) {
      system->is_used = true;
    }
  }
  for (const Message& message : messages) {
    if (message.is_answer() && !message.trained) conversation.withheld.push_back(turns.size());
    turns.push_back(message.json);
  }
  conversation.messages = "[" + join(turns, ",") + "]";
  return conversation;
}

}  // namespace shardtune::data
