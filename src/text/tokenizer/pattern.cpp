#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

template <auto Free>
struct Freed {
  template <typename Handle>
  void operator()(Handle* handle) const {
    Free(handle);
  }
};

// What one thread needs in order to match.
struct Scratch {
  static constexpr size_t kStackBytes = 32 << 10;
  static constexpr size_t kMaxStackBytes = 64 << 20;

  Scratch() { pcre2_jit_stack_assign(context.get(), nullptr, stack.get()); }

  std::unique_ptr<pcre2_match_data, Freed<pcre2_match_data_free>> match{
      pcre2_match_data_create(1, nullptr)};
  std::unique_ptr<pcre2_jit_stack, Freed<pcre2_jit_stack_free>> stack{
      pcre2_jit_stack_create(kStackBytes, kMaxStackBytes, nullptr)};
  std::unique_ptr<pcre2_match_context, Freed<pcre2_match_context_free>> context{
      pcre2_match_context_create(nullptr)};
};

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 160> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return {message.begin(), std::find(message.begin(), message.end(), 0)};
}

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
  const std::string spelled = spell_out_spaces(expression);
  int error = 0;
  PCRE2_SIZE place = 0;
  pcre2_code* code = pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(spelled.data()), spelled.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &place, nullptr);
  if (code == nullptr) refuse("the pattern '{}' is not valid: {}", expression, error_text(error));
  // Where the system forbids a JIT, the interpreter finds the same matches.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  Pattern pattern = literal(std::string(expression));
  pattern.code_ = std::shared_ptr<pcre2_code>(code, Freed<pcre2_code_free>());
  return pattern;
}

Pattern Pattern::from_json(const Value& pattern) {
  if (pattern["Regex"].is_set()) return regex(pattern["Regex"].string());
  return literal(pattern["String"].string());
}

std::optional<Pattern::Match> Pattern::find(std::string_view text, size_t from) const {
  if (from >= text.size() || source_.empty()) return std::nullopt;
  if (code_ == nullptr) {
    const size_t begin = find_text(text, source_, from);
    if (begin == std::string_view::npos) return std::nullopt;
    return Match{begin, begin + source_.size()};
  }
  thread_local const Scratch scratch;
  // Sound patterns backtrack over a run of spaces a few times, however long it is.
  const size_t steps = 1'000'000 + 16 * text.size();
  pcre2_set_match_limit(scratch.context.get(), std::min<size_t>(steps, UINT32_MAX));
  const int status =
      pcre2_match(static_cast<const pcre2_code*>(code_.get()),
                  reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                  PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, scratch.match.get(), scratch.context.get());
  if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (status < 0) refuse("the tokenizer's pattern '{}' failed: {}", source_, error_text(status));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(scratch.match.get());
  if (bounds[0] < from || bounds[1] <= bounds[0]) {
    refuse("the tokenizer's pattern '{}' matches backwards", source_);
  }
  return Match{bounds[0], bounds[1]};
}

}  // namespace shardtune::text
