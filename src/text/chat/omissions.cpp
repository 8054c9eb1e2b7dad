#include "text/chat/omissions.h"

#include <algorithm>
#include <cctype>
#include <string>
#include <unordered_map>

#include "text/chat/dialect.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

constexpr Omission::Kind kTurn = {
    "turns whose text the chat template leaves out, wholly or in part",
    "Give them a role that it writes, or choose another chat_template, such as chatml"};
constexpr Omission::Kind kAnswer = {
    "an answer that the chat template leaves out, wholly or in part",
    "Many drop the reasoning before </think>, or the words beside a tool call; chat_template: "
    "chatml keeps all"};
constexpr Omission::Kind kUntrained = {
    "an answer that the chat template writes outside the turns that are trained",
    "Put a question before it, or choose another chat_template, such as chatml"};
constexpr Omission::Kind kReasoning = {
    "reasoning that the chat template leaves out",
    "If it keeps only the last answer's, end a row at each answer; if it keeps none, set "
    "enable_thinking in chat_template_kwargs, write the reasoning in the content, or choose "
    "another chat_template"};
constexpr Omission::Kind kCalls = {
    "tool_calls that the chat template leaves out, so that they are not trained",
    "Write them in the content, or try chat_template: chatml"};
constexpr Omission::Kind kTools = {
    "tools that the chat template does not show to the model",
    "Describe them in the system message, or try chat_template: chatml"};
constexpr Omission::Kind kKey = {"a message with keys that the chat template does not write",
                                 "Put what the model should see in the content"};
constexpr Omission::Kind kVariable = {"chat_template_kwargs that the chat template does not read",
                                      "Check their spelling, and the choice of chat_template"};

bool is_in_word(char c) {
  return c == '_' || static_cast<unsigned char>(c) >= 0x80 || std::isalnum(c) != 0;
}

// Finds texts in a part of a rendering. They mostly come in order, so it goes on from the last.
class Finder {
 public:
  explicit Finder(std::string_view text) : text_(text) {}

  // Every string in the value.
  bool shows(const Value& value) {
    if (value.is_string()) return find(value.string()) || find_phrases(value.string());
    const auto shows_item = [&](const Value& item) { return shows(item); };
    if (value.is_list()) return std::ranges::all_of(value.items(), shows_item);
    return !value.is_dict() ||
           std::ranges::all_of(value.entries(), shows_item, &Entries::value_type::second);
  }

  // The words that were last looked for in vain.
  std::string missing() const { return std::string(missing_); }

 private:
  bool find(std::string_view piece) {
    const size_t at = text_.find(piece, cursor_);
    if (at != std::string_view::npos) {
      cursor_ = at;
    } else if (!contains(text_, piece)) {
      missing_ = piece;
      return false;
    }
    return true;
  }

  // A template may trim a text, escape it as JSON, or act on marks such as <think> and /no_think.
  // None of that touches a run of plain words.
  bool find_phrases(std::string_view text) {
    for (size_t at = 0; at < text.size(); ++at) {
      const bool is_mark = at > 0 && contains("</|[", text.substr(at - 1, 1));
      const size_t begin = at;
      while (at < text.size() && (is_in_word(text[at]) || (text[at] == ' ' && !is_mark))) ++at;
      const std::string_view phrase = text.substr(begin, at - begin);
      if (!is_mark && !find(strip_right(strip_left(phrase, is_space), is_space))) return false;
    }
    return true;
  }

  std::string_view text_;
  size_t cursor_ = 0;
  std::string_view missing_;
};

// These only tie a call to its result, or tell rows apart.
bool is_bookkeeping(const Value& message, const Value& key) {
  return key == "role" || key == "id" || key == "tool_call_id" ||
         (key == "name" && is_result(message));
}

// Null or empty. False and 0 do say something.
bool says_nothing(const Value& value) { return !value.is_true() && !value.is_number(); }

void check_message(const Value& message, std::string_view source, Finder& finder,
                   std::vector<Omission>& found) {
  for (const auto& [key, value] : message.entries()) {
    if (is_bookkeeping(message, key) || says_nothing(value)) continue;
    if (key == "content") {
      if (finder.shows(value)) continue;
      found.push_back(is_answer(message)
                          ? Omission{&kAnswer, "content", finder.missing()}
                          : Omission{&kTurn, message["role"].string(), finder.missing()});
    } else if (key == "tool_calls") {
      for (const Value& call : value.items()) {
        if (finder.shows(call["function"]["name"]) && finder.shows(call["function"]["arguments"]))
          continue;
        found.push_back({&kCalls, call["function"]["name"].string()});
      }
    } else if (std::ranges::count(kReasoningKeys, key.string()) > 0) {
      if (!finder.shows(value)) found.push_back({&kReasoning, key.string(), finder.missing()});
    } else if (!mentions(source, key.string()) || !finder.shows(value)) {
      found.push_back({&kKey, key.string()});
    }
  }
}

}  // namespace

std::vector<Omission> find_omissions(const Chat& chat, std::string_view source,
                                     std::string_view text, const std::vector<Span>& answers) {
  std::unordered_map<const void*, Span> span_of;
  std::string rest;
  size_t done = 0;
  for (const Span& answer : answers) {
    span_of.emplace(answer.item, answer).first->second.end = answer.end;
    if (answer.begin > done) rest += slice(text, {done, answer.begin});
    done = std::max(done, answer.end);
  }
  rest += text.substr(done);

  std::vector<Omission> found;
  Finder outside_answers(rest);
  Finder anywhere(text);
  const bool knows_each_answer = !answers.empty() && !span_of.contains(nullptr);
  for (const Value& message : chat.messages) {
    if (const auto span = span_of.find(message.identity()); span != span_of.end()) {
      Finder in_answer(slice(text, span->second));
      check_message(message, source, in_answer, found);
    } else {
      check_message(message, source, is_answer(message) ? anywhere : outside_answers, found);
      if (knows_each_answer && is_answer(message) && message["content"].is_true() &&
          outside_answers.shows(message["content"]))
        found.push_back({&kUntrained});
    }
  }
  for (const Value& tool : chat.tools.is_set() ? chat.tools.items() : Items()) {
    const Value& name = tool["function"]["name"];
    if (!name.is_string() || (mentions(source, "tools") && outside_answers.shows(name))) continue;
    found.push_back({&kTools, name.string()});
  }
  for (const auto& [name, value] : chat.variables) {
    if (!says_nothing(value) && !mentions(source, name.string()))
      found.push_back({&kVariable, name.string()});
  }
  return found;
}

}  // namespace shardtune::text
