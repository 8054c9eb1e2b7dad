#include "text/chat/turns.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

using jinja::Rendering;

bool is_blank(std::string_view text) { return strip_left(text, is_space).empty(); }

std::string_view before_answer(std::string_view text) {
  const size_t at = text.find(kSampleAnswer);
  return text.substr(0, at == kNowhere ? 0 : at);
}

std::string_view after_answer(std::string_view text) {
  const size_t at = text.find(kSampleAnswer);
  return at == kNowhere ? std::string_view() : text.substr(at + kSampleAnswer.size());
}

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

// A block is the message's that a loop was at, or else they pair off in order.
std::vector<Span> turns_from_blocks(const Chat& chat, const Rendering& rendering) {
  std::vector<Span> blocks = rendering.generations;
  Items answers = chat.messages;
  std::erase_if(answers, [](const Value& message) { return !is_answer(message); });
  const std::vector<Span> loops = turns_from_loops(chat, rendering);
  auto loop = loops.begin();
  for (size_t i = 0; i < blocks.size(); ++i) {
    while (loop != loops.end() && loop->end < blocks[i].end) ++loop;
    if (loop != loops.end() && loop->begin <= blocks[i].begin) {
      blocks[i].item = loop->item;
    } else if (blocks.size() == answers.size()) {
      blocks[i].item = answers[i].identity();
    } else if (i > 0 && loop == loops.end()) {
      blocks[i].item = blocks[i - 1].item;  // such as an end of text after the loop
    }
  }
  return blocks;
}

}  // namespace

TurnShape::TurnShape(const Renderer& renderer, const Tokenizer& tokenizer, Value tools,
                     Entries variables)
    : renderer_(renderer),
      tokenizer_(tokenizer),
      tools_(std::move(tools)),
      variables_(std::move(variables)) {
  const Chat chat = sample(2);
  const Rendering rendering = renderer.render(chat);
  const auto answer_among = [&](const std::vector<Span>& turns) -> std::optional<Span> {
    for (const Span& turn : turns) {
      const std::string_view text = slice(rendering.text, turn);
      if (contains(text, kSampleAnswer) && !contains(text, kSampleQuestion)) return turn;
    }
    return std::nullopt;
  };
  loops_show_turns_ = answer_among(turns_from_loops(chat, rendering)).has_value();
  const std::optional<Span> turn = answer_among(find_turns(chat, rendering));
  if (!turn) {
    refuse("chat template {} does not write an assistant's content as a turn of its own",
           renderer.origin());
  }
  learn_header(rendering.text, *turn);
  learn_ending(rendering.text, *turn);
  if (tools_.is_set()) learn_header_after_result();
  if (next_header_ends_turn_) learn_end_of_call();
}

Chat TurnShape::sample(int turns) const {
  Chat chat = sample_chat(turns);
  chat.tools = tools_;
  chat.variables = variables_;
  return chat;
}

std::vector<Span> TurnShape::find_answers(const Chat& chat, const Rendering& rendering) const {
  std::vector<Span> answers = find_turns(chat, rendering);
  if (!answers.empty())
    answers[0].begin +=
        header_size(slice(rendering.text, answers[0]), preamble_of_first_answer(chat));
  for (Span& answer : answers) answer = trained_part(rendering.text, answer);
  return answers;
}

void TurnShape::close_last_answer(const Chat& chat, std::string& text,
                                  std::vector<Span>& answers) const {
  if (!end_id_ || answers.empty() || !is_answer(chat.messages.back())) return;
  Span& last = answers.back();
  const std::string_view answer = slice(text, last);
  if (answer.ends_with(end_token_) || !is_blank(std::string_view(text).substr(last.end))) return;
  // The template may have closed it with another marker, such as Llama's <|eom_id|> after a call.
  const std::vector<int32_t> ids = tokenizer_.encode(answer, Specials::Without);
  const Value& content = chat.messages.back()["content"];
  if (!ids.empty() && tokenizer_.is_special(ids.back()) &&
      !(content.is_string() && content.string().ends_with(tokenizer_.token(ids.back())))) {
    return;
  }
  const bool is_call = chat.messages.back()["tool_calls"].is_true();
  text += is_call && !end_of_call_.empty() ? end_of_call_ : end_token_;
  last.end = text.size();
}

std::vector<Span> TurnShape::find_turns(const Chat& chat, const Rendering& rendering) const {
  if (!rendering.generations.empty()) return turns_from_blocks(chat, rendering);
  return loops_show_turns_ ? turns_from_loops(chat, rendering)
                           : turns_from_prefixes(chat, rendering.text);
}

std::vector<Span> TurnShape::turns_from_prefixes(const Chat& chat, std::string_view text) const {
  Chat start = chat;
  start.messages.clear();
  const auto end_of_start = [&] {
    const std::string rendered = renderer_.render(start).text;
    if (!text.starts_with(rendered)) {
      refuse(
          "chat template {}: cannot tell which text is the assistant's; put {{% generation %}} "
          "and {{% endgeneration %}} around it",
          renderer_.origin());
    }
    return rendered.size();
  };
  std::vector<Span> turns;
  for (const Value& message : chat.messages) {
    const size_t begin = is_answer(message) ? end_of_start() : 0;
    start.messages.push_back(message);
    if (is_answer(message)) {
      turns.push_back({begin, std::max(begin, end_of_start()), message.identity()});
    }
  }
  return turns;
}

// A template may write its start token or a system turn with the first turn, taking that for the
// user's. Samples in place of the turns show what an opening answer has that a later one lacks.
std::string TurnShape::preamble_of_first_answer(const Chat& chat) const {
  const auto first = std::ranges::find_if(chat.messages, is_answer);
  const auto is_question = [](const Value& message) { return message["role"] == "user"; };
  if (std::any_of(chat.messages.begin(), first, is_question)) return "";

  Chat probe = chat;
  probe.messages = sample_chat(6).messages;
  probe.messages.erase(probe.messages.begin());
  probe.messages.insert(probe.messages.begin(), chat.messages.begin(), first);
  const Rendering rendering = renderer_.render(probe);
  const std::vector<Span> turns = find_turns(probe, rendering);
  if (turns.size() < 2) return "";
  std::string_view opening = before_answer(slice(rendering.text, turns[0]));
  const std::string_view usual = before_answer(slice(rendering.text, turns[1]));
  if (opening.ends_with(usual)) opening.remove_suffix(usual.size());
  return std::string(opening);
}

Span TurnShape::trained_part(std::string_view text, Span turn) const {
  turn.begin += std::max(header_size(slice(text, turn), header_),
                         header_size(slice(text, turn), header_after_result_));
  const std::string_view body = slice(text, turn);
  const auto ending_at = [&](size_t end) { return Span{turn.begin, end, turn.item}; };
  if (!end_id_) return body.ends_with(after_end_) ? ending_at(turn.end - after_end_.size()) : turn;

  if (const size_t at = body.rfind(end_token_); at != kNowhere) {
    const size_t end = at + end_token_.size();
    if (is_blank(body.substr(end)) || body.substr(end) == after_end_) {
      return ending_at(turn.begin + end);
    }
  }
  // Some templates leave the end token outside their marks, or write it with the next turn.
  const std::string_view next = strip_left(text.substr(turn.end), is_space);
  if (const size_t size = end_token_size(next)) return ending_at(text.size() - next.size() + size);
  return ending_at(turn.begin + strip_right(body, is_space).size());
}

// Of the token that starts `next`, if it ends the turn before.
size_t TurnShape::end_token_size(std::string_view next) const {
  if (next.starts_with(end_token_)) return end_token_.size();
  if (!next_header_ends_turn_) return 0;
  const std::string_view marker = next.substr(0, next.find('>') + 1);
  const std::optional<int32_t> id = tokenizer_.find(marker);
  return id && tokenizer_.is_special(*id) ? marker.size() : 0;
}

// The header is what the model is given of a turn when it is asked to answer.
void TurnShape::learn_header(std::string_view text, const Span& turn) {
  header_ = text.substr(turn.begin, text.find(kSampleAnswer, turn.begin) - turn.begin);
  const std::string prompt = renderer_.render(sample(1), true).text;
  const size_t shared = std::min(turn.begin, prompt.size());
  if (prompt == renderer_.render(sample(1)).text) {
    // It has no generation prompt, as when a user's turn ends in [/INST].
    if (is_blank(header_)) header_.clear();
    missing_prompt_ = header_;
  } else if (prompt.starts_with(text.substr(0, shared))) {
    header_ = prompt.substr(shared);
  }
}

Chat TurnShape::sample_with_result() const {
  Chat chat = sample(4);
  chat.messages[2] = chat.messages[2].with("role", Value("tool"));
  return chat;
}

void TurnShape::learn_end_of_call() {
  try {
    const std::string text = renderer_.render(sample_with_result()).text;
    const std::string_view next = strip_left(after_answer(text), is_space);
    end_of_call_ = next.substr(0, end_token_size(next));
  } catch (const InputError&) {
    end_of_call_.clear();  // it takes no results
  }
}

void TurnShape::learn_header_after_result() {
  Chat chat = sample_with_result();
  try {
    const Rendering whole = renderer_.render(chat);
    const std::vector<Span> turns = find_turns(chat, whole);
    chat.messages.pop_back();
    const std::string prompt = renderer_.render(chat, true).text;
    if (!turns.empty() && prompt.starts_with(whole.text.substr(0, turns.back().begin))) {
      header_after_result_ = prompt.substr(turns.back().begin);
    }
  } catch (const InputError&) {
    header_after_result_.clear();  // it takes no results, or only those of a call
  }
}

void TurnShape::learn_ending(std::string_view text, const Span& turn) {
  const std::string_view ending = after_answer(slice(text, turn));
  learn_end_token(ending);
  if (end_id_) {
    after_end_ = ending.substr(ending.find(end_token_) + end_token_.size());
  } else if (!is_blank(ending)) {
    after_end_ = ending.substr(strip_right(ending, is_space).size());
  } else {
    learn_end_token(text.substr(turn.end));
    if (end_id_) return;
    const std::string longer = renderer_.render(sample(3)).text;
    learn_end_token(after_answer(longer).substr(0, after_answer(longer).find(kSampleQuestion)));
    // A marker that comes before the first question too is a header.
    next_header_ends_turn_ = end_id_ && longer.find(end_token_) < longer.find(kSampleQuestion);
  }
}

// The end token is the first marker after an answer, or the end of text if that follows at once.
void TurnShape::learn_end_token(std::string_view text) {
  for (const int32_t id : tokenizer_.encode(text, Specials::Without)) {
    const std::string_view token = tokenizer_.token(id);
    if (!tokenizer_.is_added(id) || is_blank(token) || !contains(text, token)) continue;
    const int32_t eos = tokenizer_.eos_id().value_or(id);
    const std::string_view rest = text.substr(text.find(token) + token.size());
    end_id_ = rest.starts_with(tokenizer_.token(eos)) ? eos : id;
    end_token_ = tokenizer_.token(*end_id_);
    return;
  }
}

}  // namespace shardtune::text
