#pragma once
// Values as text, letter for letter as Python writes them.

#include <optional>
#include <string>
#include <string_view>

#include "text/value.h"

namespace shardtune::text::jinja {

// Appends, and charges the budget first.
void append(std::string& text, std::string_view more);

// Python's str. Something undefined is empty.
std::string to_text(const Value& value);

// The options of Python's json.dumps.
struct JsonStyle {
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool sort_keys = false;
  bool ensure_ascii = false;
};

std::string to_json(const Value& value, const JsonStyle& style = {});

}  // namespace shardtune::text::jinja
