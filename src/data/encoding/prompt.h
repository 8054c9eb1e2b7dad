#pragma once
// A row's prompt, as the model is to read it.

#include <string>
#include <vector>

#include "data/encoding/context.h"
#include "data/encoding/conversation.h"

namespace shardtune::data {

struct Prompt {
  PromptFormat format = PromptFormat::Raw;  // never Auto
  std::string text;                         // unless it is Chat
  std::vector<Message> turns;               // if it is
  bool was_padded = false;                  // as its cell was
  bool is_blank = false;                    // It asks nothing, whatever its format adds.
};

// From `cell`, the row's `system`, and the `input` and `history` beside an instruction. Applies
// prompt_format, with `usual` in place of `auto` for a cell that is neither an instruction nor a
// list of turns.
Prompt read_prompt(const Context& context, const Row& row, const Cell& cell,
                   PromptFormat usual = PromptFormat::Raw);

// Whether the user has no turn, or a blank one.
bool lacks_a_question(const std::vector<Message>& turns);

void note_empty_prompt(Encoded& result);

inline void note_empty_answer(Encoded& result) {
  result.note(Fate::Kept, "found with an empty answer, which teaches the model to stop at once");
}

}  // namespace shardtune::data
