#pragma once
// Which text is the assistant's. It is read from the one render that is trained on: searching for
// markers would be fooled by a quoted one, and comparing renders of shorter conversations fails on
// templates that rewrite earlier turns, so that is the last resort.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/renderer.h"

namespace shardtune::text {

using Span = jinja::Rendering::Span;

inline std::string_view slice(std::string_view text, const Span& span) {
  return text.substr(span.begin, span.end - span.begin);
}

// How a template writes an answer, given some tools and variables. It refers to its arguments.
class TurnShape {
 public:
  // Refuses a template whose answers cannot be told from the rest.
  TurnShape(const Renderer& renderer, const Tokenizer& tokenizer, Value tools = Value::none(),
            Entries variables = {});

  // Each answer from after its header to its end token, in order. A span's `item` is the identity
  // of its message, where that can be told.
  std::vector<Span> find_answers(const Chat& chat, const jinja::Rendering& rendering) const;
  // Some templates leave the last turn open, for a model to continue. This ends it.
  void close_last_answer(const Chat& chat, std::string& text, std::vector<Span>& answers) const;

  // The header, if the template ignores add_generation_prompt.
  const std::string& missing_prompt() const { return missing_prompt_; }
  std::optional<int32_t> end_id() const { return end_id_; }
  const std::string& end_token() const { return end_token_; }

 private:
  Chat sample(int turns) const;
  Chat sample_with_result() const;
  std::vector<Span> find_turns(const Chat& chat, const jinja::Rendering& rendering) const;
  std::vector<Span> turns_from_prefixes(const Chat& chat, std::string_view text) const;
  std::string preamble_of_first_answer(const Chat& chat) const;
  Span trained_part(std::string_view text, Span turn) const;
  size_t end_token_size(std::string_view next) const;
  void learn_header(std::string_view text, const Span& turn);
  void learn_header_after_result();
  void learn_end_of_call();
  void learn_ending(std::string_view text, const Span& turn);
  void learn_end_token(std::string_view text);

  const Renderer& renderer_;
  const Tokenizer& tokenizer_;
  Value tools_;
  Entries variables_;

  bool loops_show_turns_ = true;
  std::string header_;
  std::string header_after_result_;  // which may begin by closing the results
  std::string missing_prompt_;
  std::optional<int32_t> end_id_;
  std::string end_token_;
  std::string end_of_call_;             // the header of a result, if that is what ends a turn
  std::string after_end_;               // what a turn holds after its end, such as a newline
  bool next_header_ends_turn_ = false;  // as in GLM, whose answers end with <|user|>
};

}  // namespace shardtune::text
