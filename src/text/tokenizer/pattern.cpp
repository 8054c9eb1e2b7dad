#include "text/tokenizer/pattern.h"

#include "core/error.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

// Tokenizers are written for Oniguruma, whose \s is exactly White_Space. PCRE2's has U+180E too.
std::string spell_out_spaces(std::string_view expression) {
  const std::string spaces = R"(\t-\r\x{85}\p{Z})";
  std::string spelled;
  bool in_class = false;
  for (size_t i = 0; i < expression.size();) {
    const std::string_view next = expression.substr(i, expression[i] == '\\' ? 2 : 1);
    if (next == "\\s") {
      spelled += in_class ? spaces : "[" + spaces + "]";
    } else if (next == "\\S" && !in_class) {
      spelled += "[^" + spaces + "]";
    } else {
      spelled += next;
    }
    if (next == "[" || next == "]") in_class = next == "[";
    i += next.size();
  }
  return spelled;
}

}  // namespace

Pattern Pattern::literal(std::string text) {
  Pattern pattern;
  pattern.source_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string_view expression) {
  Pattern pattern = literal(std::string(expression));
  pattern.regex_.emplace(spell_out_spaces(expression), Regex::Mode::Tokenizer);
  return pattern;
}

Pattern Pattern::from_json(const Value& pattern) {
  if (pattern["Regex"].is_set()) return regex(pattern["Regex"].string());
  return literal(pattern["String"].string());
}

std::optional<Pattern::Match> Pattern::find(std::string_view text, size_t from) const {
  if (from >= text.size() || source_.empty()) return std::nullopt;
  if (!regex_) {
    const size_t begin = find_text(text, source_, from);
    if (begin == std::string_view::npos) return std::nullopt;
    return Match{begin, begin + source_.size()};
  }
  const std::optional<Match> match = regex_->find(text, from);
  if (match && (match->begin < from || match->end <= match->begin)) {
    refuse("the tokenizer's pattern '{}' matches backwards", source_);
  }
  return match;
}

}  // namespace shardtune::text
