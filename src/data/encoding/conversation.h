#pragma once
// Chat rows, in OpenAI's or ShareGPT's spelling, as the messages that a template takes.

#include <string>
#include <string_view>
#include <vector>

#include "data/readers/row.h"
#include "text/chat.h"

namespace shardtune::data {

struct Message {
  std::string role;
  std::string content;    // if it is text
  std::string json;       // the whole message
  bool trained = true;    // false for an answer that is only context, as with OpenAI's `weight`: 0
  bool is_blank = false;  // it has neither text nor a call

  bool is_answer() const { return role == "assistant"; }
};

Message make_message(std::string_view role, std::string_view content);

// Whether a cell that might be text is turns. A table has them as JSON text.
bool holds_turns(const Cell& cell);

// A list of turns, or a string that holds one.
std::vector<Message> messages_of(const Cell& cell);
// An object that is one turn.
Message lone_message_of(const Cell& cell);

// Adds the row's `system`, `tools` and `chat_template_kwargs` columns. Answers that are not
// `trained` are withheld.
Conversation conversation_of(const std::vector<Message>& messages, const Row& row);

}  // namespace shardtune::data
