#include "text/chat/results.h"

#include <algorithm>
#include <string>

#include "core/error.h"

namespace shardtune::text {
namespace {

[[noreturn]] void refuse_unmarked(const Renderer& renderer) {
  refuse(
      "chat template {} writes a tool's result inside the assistant's turn, where it would be "
      "trained; put {{% generation %}} and {{% endgeneration %}} around what the model writes",
      renderer.origin());
}

// What the render grows by when the results that follow `answer` are added. It is the answer's
// calls alone that are rendered, since its content may come after the results.
std::string text_of_results(const Renderer& renderer, const Chat& chat,
                            Items::const_iterator answer) {
  const auto last = std::find_if_not(answer + 1, chat.messages.end(), is_result);
  if (last == answer + 1) return {};
  Chat exchange = chat;
  exchange.messages = {sample_chat(1).messages.front(), answer->with("content", Value(""))};
  const std::string calls = renderer.render(exchange).text;
  exchange.messages.insert(exchange.messages.end(), answer + 1, last);
  const std::string whole = renderer.render(exchange).text;
  if (!whole.starts_with(calls)) refuse_unmarked(renderer);
  return whole.substr(calls.size());
}

}  // namespace

std::vector<Span> without_results(const Renderer& renderer, const Chat& chat, std::string_view text,
                                  const std::vector<Span>& answers) {
  if (std::ranges::none_of(chat.messages, is_result)) return answers;
  std::vector<Span> parts;
  for (const Span& answer : answers) {
    const auto message = std::ranges::find(chat.messages, answer.item, &Value::identity);
    if (message == chat.messages.end()) refuse_unmarked(renderer);
    const std::string results = text_of_results(renderer, chat, message);
    if (results.empty()) {
      parts.push_back(answer);
      continue;
    }
    const std::string_view turn = slice(text, answer);
    const size_t at = turn.find(results);
    if (at == kNowhere || at != turn.rfind(results)) refuse_unmarked(renderer);
    parts.push_back({answer.begin, answer.begin + at, answer.item});
    if (const size_t after = answer.begin + at + results.size(); after < answer.end) {
      parts.push_back({after, answer.end, answer.item});
    }
  }
  return parts;
}

}  // namespace shardtune::text
