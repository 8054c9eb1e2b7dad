#pragma once
// What a tokenizer searches for: a fixed string, or a regular expression.

#include <optional>
#include <string>
#include <string_view>

#include "core/regex.h"
#include "text/value.h"

namespace shardtune::text {

class Pattern {
 public:
  using Match = Regex::Span;

  static Pattern literal(std::string text);
  static Pattern regex(std::string_view expression);
  // From {"String": ...} or {"Regex": ...}.
  static Pattern from_json(const Value& pattern);

  // The first match at or after `from` that is not empty. `text` is valid UTF-8.
  std::optional<Match> find(std::string_view text, size_t from) const;

 private:
  Pattern() = default;

  std::string source_;
  std::optional<Regex> regex_;  // none for a literal
};

}  // namespace shardtune::text
