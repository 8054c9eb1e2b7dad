#pragma once
// A conversation's JSON, checked and brought to one spelling: the one that servers send.

#include <string_view>

#include "text/chat.h"
#include "text/value.h"

namespace shardtune::text {

struct Chat {
  Items messages;
  Value tools = Value::none();  // never an empty list, which some templates take for an offer
  Entries variables;
  size_t bytes = 0;  // of its JSON
};

// Tools and calls become {"type": "function", "function": {...}}, and JSON strings in their place
// or in that of `arguments` are parsed. Nulls that a table has padded the data with are dropped.
Chat read_chat(const Conversation& conversation);

// The members of a JSON object, or of a JSON string that holds one, less those that are null.
Entries read_variables(std::string_view json);

inline bool is_answer(const Value& message) { return message["role"] == "assistant"; }
inline bool is_result(const Value& message) { return message["role"] == "tool"; }

// A copy of a dict in which the key `from`, if it is there, is called `to` unless that is too.
Value with_key_renamed(const Value& dict, std::string_view from, std::string_view to);

}  // namespace shardtune::text
