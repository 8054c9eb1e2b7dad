// Which text is the assistant's is read from the one render that is trained on. Searching for
// markers would be fooled by a quoted one, and comparing renders of shorter conversations fails on
// templates that rewrite earlier turns, so that is the last resort.

#include "text/chat.h"

#include <algorithm>
#include <mutex>
#include <unordered_set>

#include "core/error.h"
#include "core/hash.h"
#include "core/log.h"
#include "text/jinja/evaluator.h"
#include "text/messages.h"
#include "text/unicode.h"

namespace shardtune {
namespace {

using text::Items;
using text::Value;
using text::jinja::Rendering;
using Span = Rendering::Span;

constexpr size_t kNowhere = std::string_view::npos;
// A sample conversation shows what a template writes around an answer.
constexpr std::string_view kQuestion = "SampleQuestion";
constexpr std::string_view kAnswer = "SampleAnswer";

struct Chat {
  Items messages;
  Value tools = Value::none();
  size_t bytes = 0;
};

Chat read_chat(const Conversation& conversation) {
  return {text::read_messages(conversation.messages), text::read_tools(conversation.tools),
          conversation.messages.size() + conversation.tools.size()};
}

// User and assistant take turns.
Chat sample_chat(int turns) {
  Chat chat;
  for (int i = 0; i < turns; ++i) {
    chat.messages.emplace_back(
        text::Entries{{Value("role"), Value(i % 2 == 0 ? "user" : "assistant")},
                      {Value("content"), Value(i % 2 == 0 ? kQuestion : kAnswer)}});
  }
  return chat;
}

std::tm parse_date(std::string_view date) {
  const std::string digits(date);
  std::tm day{};
  const char* end = strptime(digits.c_str(), "%Y-%m-%d", &day);
  if (end == nullptr || *end != '\0') refuse("the date '{}' is not of the form YYYY-MM-DD", date);
  return day;
}

std::string_view slice(std::string_view text, const Span& span) {
  return text.substr(span.begin, span.end - span.begin);
}

bool is_blank(std::string_view text) { return text::strip_left(text, text::is_space).empty(); }

bool is_answer(const Value& message) { return message["role"] == "assistant"; }

// A turn may have only part of the header, as when earlier turns lose their opening <think>. That
// part ends with a word or a marker: the "<" of <tool_call> is not the "<" of <think>.
size_t header_size(std::string_view turn, std::string_view header) {
  if (turn.starts_with(header)) return header.size();
  const auto shared = std::mismatch(header.begin(), header.end(), turn.begin(), turn.end()).first;
  if (*shared == '\n' || *shared == ' ') return shared - header.begin();
  return std::string_view(header.begin(), shared).find_last_of("\n >]") + 1;
}

// What a loop wrote while it was at an assistant's message.
std::vector<Span> turns_from_loops(const Chat& chat, const Rendering& rendering) {
  std::unordered_set<const void*> answers;
  for (const Value& message : chat.messages) {
    if (is_answer(message)) answers.insert(message.identity());
  }
  std::vector<Span> turns;
  for (const Span& span : rendering.iterations) {
    if (!answers.contains(span.item) || is_blank(slice(rendering.text, span))) continue;
    while (!turns.empty() && turns.back().begin >= span.begin) turns.pop_back();  // inner loops
    turns.push_back(span);
  }
  return turns;
}

}  // namespace

struct ChatFormat::Parts {
  Parts(const ChatTemplate& chat_template, Tokenizer given_tokenizer, std::string_view date);

  Rendering render(const Chat& chat, bool as_prompt) const;
  // Whole assistant turns, in order.
  std::vector<Span> find_turns(const Chat& chat, const Rendering& rendering) const;
  std::vector<Span> turns_from_prefixes(const Chat& chat, std::string_view text) const;
  // From after a turn's header to its end token.
  Span trained_part(std::string_view text, Span turn) const;
  void warn_of_dropped_calls(const Chat& chat, std::string_view text) const;

  void study_sample();
  void learn_header(std::string_view sample, const Span& turn);
  void learn_ending(std::string_view sample, const Span& turn);

  std::string origin;
  Tokenizer tokenizer;
  std::tm today;
  text::jinja::Node program;
  text::Entries special_tokens;
  uint64_t fingerprint;

  bool loops_show_turns = true;
  std::string header;
  std::string missing_prompt;  // the header, if the template ignores add_generation_prompt
  std::optional<int32_t> end_id;
  std::string end_token;
  std::string after_end;  // what a turn holds after its end, such as a newline
  mutable std::once_flag warned;
};

ChatFormat::Parts::Parts(const ChatTemplate& chat_template, Tokenizer given_tokenizer,
                         std::string_view date)
    : origin(chat_template.origin),
      tokenizer(std::move(given_tokenizer)),
      today(parse_date(date)),
      fingerprint(hash_text(chat_template.source, tokenizer.fingerprint())) {
  if (chat_template.source.find("strftime_now") != kNowhere) {
    fingerprint = hash_text(date, fingerprint);
  }
  for (const std::string role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    if (const std::optional<int32_t> id = tokenizer.special_id(role)) {
      special_tokens.emplace_back(Value(role + "_token"), Value(tokenizer.token(*id)));
    }
  }
  try {
    program = text::jinja::parse(chat_template.source);
  } catch (const InputError& error) {
    refuse("chat template {}: {}", origin, error.what());
  }
  study_sample();
}

Rendering ChatFormat::Parts::render(const Chat& chat, bool as_prompt) const {
  text::Entries variables = {{Value("messages"), Value(chat.messages)},
                             {Value("tools"), chat.tools},
                             {Value("documents"), Value::none()},
                             {Value("add_generation_prompt"), Value(as_prompt)}};
  variables.insert(variables.end(), special_tokens.begin(), special_tokens.end());
  text::jinja::Limits limits;
  limits.work += 64 * chat.bytes;
  limits.output_bytes += 8 * chat.bytes;
  try {
    return text::jinja::render(program, Value(std::move(variables)), today, limits);
  } catch (const InputError& error) {
    refuse("chat template {}: {}", origin, error.what());
  }
}

std::vector<Span> ChatFormat::Parts::find_turns(const Chat& chat,
                                                const Rendering& rendering) const {
  if (!rendering.generations.empty()) return rendering.generations;
  return loops_show_turns ? turns_from_loops(chat, rendering)
                          : turns_from_prefixes(chat, rendering.text);
}

std::vector<Span> ChatFormat::Parts::turns_from_prefixes(const Chat& chat,
                                                         std::string_view text) const {
  Chat start{.tools = chat.tools, .bytes = chat.bytes};
  const auto end_of_start = [&] {
    const std::string rendered = render(start, false).text;
    if (!text.starts_with(rendered)) {
      refuse(
          "chat template {}: cannot tell which text is the assistant's; put {{% generation %}} "
          "and {{% endgeneration %}} around it",
          origin);
    }
    return rendered.size();
  };
  std::vector<Span> turns;
  for (const Value& message : chat.messages) {
    const size_t begin = is_answer(message) ? end_of_start() : 0;
    start.messages.push_back(message);
    if (is_answer(message)) turns.push_back({begin, std::max(begin, end_of_start())});
  }
  return turns;
}

Span ChatFormat::Parts::trained_part(std::string_view text, Span turn) const {
  turn.begin += header_size(slice(text, turn), header);
  const std::string_view body = slice(text, turn);
  if (end_id) {
    if (const size_t at = body.rfind(end_token); at != kNowhere) {
      const size_t end = at + end_token.size();
      if (is_blank(body.substr(end)) || body.substr(end) == after_end) {
        return {turn.begin, turn.begin + end};
      }
    }
    // Some templates leave the end token outside their marks, or write it with the next turn.
    const std::string_view next = text::strip_left(text.substr(turn.end), text::is_space);
    if (next.starts_with(end_token))
      return {turn.begin, text.size() - next.size() + end_token.size()};
    return {turn.begin, turn.begin + text::strip_right(body, text::is_space).size()};
  }
  if (body.ends_with(after_end)) turn.end -= after_end.size();
  return turn;
}

void ChatFormat::Parts::warn_of_dropped_calls(const Chat& chat, std::string_view text) const {
  for (const Value& message : chat.messages) {
    if (!message["tool_calls"].is_list()) continue;
    const Value& call = message["tool_calls"].items().front();
    const Value& name = (call["function"].is_dict() ? call["function"] : call)["name"];
    if (!name.is_string() || text.find(name.string()) != kNowhere) continue;
    std::call_once(warned, [&] {
      log::warn(
          "chat template {} leaves tool_calls out, so calls such as {} are not trained; "
          "write them in the content, or try chat_template: chatml",
          origin, name.string());
    });
  }
}

void ChatFormat::Parts::study_sample() {
  const Chat chat = sample_chat(2);
  const Rendering sample = render(chat, false);
  const auto answer_among = [&](const std::vector<Span>& turns) -> std::optional<Span> {
    for (const Span& turn : turns) {
      const std::string_view text = slice(sample.text, turn);
      if (text.find(kAnswer) != kNowhere && text.find(kQuestion) == kNowhere) return turn;
    }
    return std::nullopt;
  };
  loops_show_turns = answer_among(turns_from_loops(chat, sample)).has_value();
  const std::optional<Span> turn = answer_among(find_turns(chat, sample));
  if (!turn) {
    refuse("chat template {} does not write an assistant's content as a turn of its own", origin);
  }
  learn_header(sample.text, *turn);
  learn_ending(sample.text, *turn);
}

// The header is what the model is given of a turn when it is asked to answer.
void ChatFormat::Parts::learn_header(std::string_view sample, const Span& turn) {
  header = sample.substr(turn.begin, sample.find(kAnswer, turn.begin) - turn.begin);
  const std::string prompt = render(sample_chat(1), true).text;
  const size_t shared = std::min(turn.begin, prompt.size());
  if (prompt == render(sample_chat(1), false).text) {
    // It has no generation prompt, as when a user's turn ends in [/INST].
    if (is_blank(header)) header.clear();
    missing_prompt = header;
  } else if (prompt.starts_with(sample.substr(0, shared))) {
    header = prompt.substr(shared);
  }
}

// The end token is the first marker after an answer, or the end of text if that follows at once.
void ChatFormat::Parts::learn_ending(std::string_view sample, const Span& turn) {
  const auto after_answer = [](std::string_view text) {
    const size_t at = text.find(kAnswer);
    return at == kNowhere ? std::string_view() : text.substr(at + kAnswer.size());
  };
  const std::string_view ending = after_answer(slice(sample, turn));
  const auto find_marker = [&](std::string_view text) {
    for (const int32_t id : tokenizer.encode(text, Specials::Without)) {
      const std::string_view token = tokenizer.token(id);
      if (!tokenizer.is_added(id) || is_blank(token) || text.find(token) == kNowhere) continue;
      const int32_t eos = tokenizer.eos_id().value_or(id);
      end_id =
          text.substr(text.find(token) + token.size()).starts_with(tokenizer.token(eos)) ? eos : id;
      end_token = tokenizer.token(*end_id);
      return;
    }
  };
  find_marker(ending);
  if (end_id) {
    after_end = ending.substr(ending.find(end_token) + end_token.size());
  } else if (!is_blank(ending)) {
    after_end = ending.substr(text::strip_right(ending, text::is_space).size());
  } else {
    find_marker(sample.substr(turn.end));
    if (end_id) return;
    const std::string longer = render(sample_chat(3), false).text;
    find_marker(after_answer(longer).substr(0, after_answer(longer).find(kQuestion)));
  }
}

ChatFormat::ChatFormat(const ChatTemplate& chat_template, Tokenizer tokenizer,
                       std::string_view date)
    : parts_(std::make_shared<Parts>(chat_template, std::move(tokenizer), date)) {}

ChatText ChatFormat::render(const Conversation& conversation) const {
  const Chat chat = read_chat(conversation);
  Rendering rendering = parts_->render(chat, false);
  ChatText result;
  std::string answers;
  for (const Span& turn : parts_->find_turns(chat, rendering)) {
    const Span trained = parts_->trained_part(rendering.text, turn);
    answers += slice(rendering.text, trained);
    result.trained.push_back(
        {static_cast<int64_t>(trained.begin), static_cast<int64_t>(trained.end)});
  }
  parts_->warn_of_dropped_calls(chat, answers);
  result.text = std::move(rendering.text);
  return result;
}

ChatTokens ChatFormat::encode(const Conversation& conversation) const {
  const ChatText rendered = render(conversation);
  Encoding encoding = parts_->tokenizer.encode_with_offsets(rendered.text);
  ChatTokens tokens{.ids = std::move(encoding.ids)};
  // A token that straddles the start of an answer, such as " Paris", is part of it.
  auto span = rendered.trained.begin();
  for (const ByteRange& token : encoding.offsets) {
    while (span != rendered.trained.end() && span->end <= token.begin) ++span;
    tokens.trained.push_back(span != rendered.trained.end() && span->begin < token.end ? 1 : 0);
  }
  return tokens;
}

std::string ChatFormat::render_prompt(const Conversation& conversation) const {
  return parts_->render(read_chat(conversation), true).text + parts_->missing_prompt;
}

std::vector<int32_t> ChatFormat::encode_prompt(const Conversation& conversation) const {
  return parts_->tokenizer.encode(render_prompt(conversation), Specials::Without);
}

std::optional<int32_t> ChatFormat::end_of_turn_id() const { return parts_->end_id; }

uint64_t ChatFormat::fingerprint() const { return parts_->fingerprint; }

}  // namespace shardtune
