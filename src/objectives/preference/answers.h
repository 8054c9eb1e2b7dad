#pragma once
// Rows that judge answers to a prompt: a better and a worse one, or one with a verdict. They may be
// text, chats or tokens, in the columns of TRL, LLaMA-Factory or Axolotl.

#include <cstdint>
#include <optional>
#include <vector>

#include "data/encoding/context.h"

namespace shardtune::objectives {

// A prompt followed by one answer, not yet cut to any length.
struct Answered {
  std::vector<int32_t> ids;
  int64_t prompt_tokens = 0;  // those that the prompt has on its own too
  bool lacks_prompt = false;  // which prompt_tokens does not show, since it counts a start token
};

data::RowLayout preference_layout();

// How a prompt's text is read where neither the options nor an answer's shape says.
data::PromptFormat usual_format_of(const data::Context& context, const data::Cell& prompt);

bool is_pair(const data::Row& row);
// Whether it has a completion, or ends with an assistant's turn, outside any pair.
bool has_own_answer(const data::Context& context, const data::Row& row);
// The chosen answer, then the rejected one.
std::vector<Answered> read_pair(const data::Context& context, const data::Row& row,
                                data::Encoded& result);
// A completion, or the last turn of a conversation. Nothing if the row has neither.
std::optional<Answered> read_completion(const data::Context& context, const data::Row& row,
                                        data::Encoded& result);
// Whether its answer is a good one. Refuses a row that does not say.
bool read_verdict(const data::Context& context, const data::Row& row);

inline void note_equal_sides(data::Encoded& result) {
  result.note(data::Fate::Kept,
              "found with two sides that are equal within max_length, which show no preference");
}

// A whole text, between the tokenizer's start and end tokens.
std::vector<int32_t> encode_text(const data::Context& context, const std::string& text);

// Refuses a row that supervised training would learn the wrong thing from, and names the objective
// for it. Returns whether the row has a verdict, which is then in its favour.
bool check_is_demonstration(const data::Context& context, const data::Row& row);

}  // namespace shardtune::objectives
