#include "text/chat.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "core/error.h"
#include "core/hash.h"
#include "text/chat/dialect.h"
#include "text/chat/omissions.h"
#include "text/chat/results.h"
#include "text/chat/turns.h"
#include "text/unicode.h"

namespace shardtune {
namespace {

using text::Chat;
using text::Span;
using text::TurnShape;
using text::Value;

// The template writes the end token, so an answer that spells it out would end twice.
Value without_end_token(const Value& message, std::string_view end_token) {
  if (end_token.empty() || !is_answer(message) || !message["content"].is_string()) return message;
  std::string_view content = text::strip_right(message["content"].string(), text::is_space);
  if (!content.ends_with(end_token)) return message;
  content.remove_suffix(end_token.size());
  return message.with("content", Value(content));
}

// A token that straddles the start of an answer, such as " Paris", is part of it.
std::vector<uint8_t> tokens_within(const std::vector<ByteRange>& spans,
                                   const std::vector<ByteRange>& tokens) {
  std::vector<uint8_t> within;
  within.reserve(tokens.size());
  auto span = spans.begin();
  for (const ByteRange& token : tokens) {
    while (span != spans.end() && span->end <= token.begin) ++span;
    within.push_back(span != spans.end() && span->begin < token.end ? 1 : 0);
  }
  return within;
}

// What a template does, learned from how it renders samples.
struct Habits {
  Habits(text::Renderer given_renderer, Tokenizer given_tokenizer)
      : tokenizer(std::move(given_tokenizer)),
        renderer(std::move(given_renderer)),
        shape(renderer, tokenizer),
        shape_with_tools(find_shape_with_tools()),
        dialect(renderer),
        answers_hold_results(find_result_in_answer()) {}

  // Tools can bring in another template, and a variable such as enable_thinking another header.
  TurnShape shape_for(const Chat& chat) const {
    if (!chat.variables.empty()) return {renderer, tokenizer, chat.tools, chat.variables};
    return chat.tools.is_set() ? shape_with_tools : shape;
  }

  std::pair<Chat, TurnShape> read(const Conversation& conversation) const {
    Chat chat = dialect.translate(text::read_chat(conversation));
    TurnShape its_shape = shape_for(chat);
    for (Value& message : chat.messages)
      message = without_end_token(message, its_shape.end_token());
    return {std::move(chat), std::move(its_shape)};
  }

  // A template that fails on these two samples takes no tools, and says so to a row that has them.
  TurnShape find_shape_with_tools() const {
    try {
      return {renderer, tokenizer, text::sample_tool_use().tools};
    } catch (const InputError&) {
      return shape;
    }
  }

  bool find_result_in_answer() const {
    try {
      const Chat chat = dialect.translate(text::sample_tool_use());
      const text::jinja::Rendering rendering = renderer.render(chat);
      return std::ranges::any_of(
          shape_with_tools.find_answers(chat, rendering), [&](const Span& answer) {
            return text::contains(text::slice(rendering.text, answer), text::kSampleResult);
          });
    } catch (const InputError&) {
      return false;
    }
  }

  Tokenizer tokenizer;
  text::Renderer renderer;
  TurnShape shape;
  TurnShape shape_with_tools;
  text::Dialect dialect;
  bool answers_hold_results;
};

bool needs_variables(const text::Renderer& renderer) {
  try {
    renderer.render(text::sample_chat(2));
    return false;
  } catch (const InputError&) {
    return true;
  }
}

}  // namespace

struct ChatFormat::Parts {
  Parts(const ChatTemplate& chat_template, Tokenizer given_tokenizer, std::string_view date)
      : tokenizer(std::move(given_tokenizer)),
        renderer(chat_template, tokenizer, date),
        habits(needs_variables(renderer) ? nullptr : std::make_shared<Habits>(renderer, tokenizer)),
        fingerprint(hash_text(chat_template.source, tokenizer.fingerprint())) {
    if (text::mentions(chat_template.source, "strftime_now")) {
      fingerprint = hash_text(date, fingerprint);
    }
  }

  // A template that renders nothing without a row's variables is studied with each row's.
  std::shared_ptr<const Habits> habits_for(const Conversation& conversation) const {
    if (habits) return habits;
    return std::make_shared<Habits>(renderer.with(text::read_variables(conversation.variables)),
                                    tokenizer);
  }

  Tokenizer tokenizer;
  text::Renderer renderer;
  std::shared_ptr<const Habits> habits;
  uint64_t fingerprint;
};

ChatFormat::ChatFormat(const ChatTemplate& chat_template, Tokenizer tokenizer,
                       std::string_view date)
    : parts_(std::make_shared<Parts>(chat_template, std::move(tokenizer), date)) {}

ChatText ChatFormat::render(const Conversation& conversation) const {
  const text::Renderer& renderer = parts_->renderer;
  const std::shared_ptr<const Habits> habits = parts_->habits_for(conversation);
  const auto [chat, shape] = habits->read(conversation);
  text::jinja::Rendering rendering = renderer.render(chat);
  std::vector<Span> answers = shape.find_answers(chat, rendering);
  shape.close_last_answer(chat, rendering.text, answers);

  std::unordered_set<const void*> withheld;
  for (const size_t index : conversation.withheld)
    withheld.insert(chat.messages.at(index).identity());
  if (habits->answers_hold_results) {
    answers = text::without_results(renderer, chat, rendering.text, answers);
  }
  ChatText result{.omissions = find_omissions(chat, renderer.source(), rendering.text, answers)};
  for (const Span& answer : answers) {
    if (answer.item == nullptr && !withheld.empty()) {
      refuse("the template joins or drops answers, so some cannot be left untrained");
    }
    (withheld.contains(answer.item) ? result.withheld : result.trained)
        .push_back({static_cast<int64_t>(answer.begin), static_cast<int64_t>(answer.end)});
  }
  result.end_id = shape.end_id();
  result.text = std::move(rendering.text);
  return result;
}

ChatTokens ChatFormat::encode(const Conversation& conversation) const {
  ChatText rendered = render(conversation);
  Encoding encoding = parts_->tokenizer.encode_with_offsets(rendered.text);
  return {.ids = std::move(encoding.ids),
          .trained = tokens_within(rendered.trained, encoding.offsets),
          .withheld = tokens_within(rendered.withheld, encoding.offsets),
          .omissions = std::move(rendered.omissions),
          .end_id = rendered.end_id};
}

std::string ChatFormat::render_prompt(const Conversation& conversation,
                                      std::vector<Omission>* omissions) const {
  const std::shared_ptr<const Habits> habits = parts_->habits_for(conversation);
  const auto [chat, shape] = habits->read(conversation);
  const std::string prompt = parts_->renderer.render(chat, true).text;
  if (omissions != nullptr) {
    std::ranges::move(find_omissions(chat, parts_->renderer.source(), prompt, {}),
                      std::back_inserter(*omissions));
  }
  return prompt + shape.missing_prompt();
}

std::vector<int32_t> ChatFormat::encode_prompt(const Conversation& conversation,
                                               std::vector<Omission>* omissions) const {
  return parts_->tokenizer.encode(render_prompt(conversation, omissions), Specials::Without);
}

std::optional<int32_t> ChatFormat::end_of_turn_id(const Conversation& conversation) const {
  if (!parts_->habits && conversation.variables.empty()) return std::nullopt;
  return parts_->habits_for(conversation)->shape.end_id();
}

uint64_t ChatFormat::fingerprint() const { return parts_->fingerprint; }

}  // namespace shardtune
