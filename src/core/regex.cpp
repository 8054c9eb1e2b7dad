#include "core/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>

#include "core/error.h"

namespace shardtune {
namespace {

// What one thread needs in order to match.
struct Scratch {
  static constexpr int kGroups = 32;  // those past it still match, but cannot be asked for
  static constexpr size_t kStackBytes = 32 << 10;
  static constexpr size_t kMaxStackBytes = 64 << 20;

  Scratch() { pcre2_jit_stack_assign(context.get(), nullptr, stack.get()); }

  template <typename T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;
  Owned<pcre2_match_data> match{pcre2_match_data_create(kGroups, nullptr), pcre2_match_data_free};
  Owned<pcre2_jit_stack> stack{pcre2_jit_stack_create(kStackBytes, kMaxStackBytes, nullptr),
                               pcre2_jit_stack_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

PCRE2_SPTR units_of(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 160> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return {message.begin(), std::ranges::find(message, 0)};
}

uint32_t compile_flags(Regex::Mode mode) {
  if (mode == Regex::Mode::Bytes) return 0;
  if (mode == Regex::Mode::Text) return PCRE2_UTF | PCRE2_MATCH_INVALID_UTF;
  return PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
}

std::optional<std::string> text_of(std::optional<Regex::Span> span, std::string_view text) {
  if (!span) return std::nullopt;
  return std::string(text.substr(span->begin, span->end - span->begin));
}

}  // namespace

Regex::Regex(std::string_view expression, Mode mode) : expression_(expression), mode_(mode) {
  int error = 0;
  PCRE2_SIZE place = 0;
  pcre2_code* code = pcre2_compile(units_of(expression), expression.size(), compile_flags(mode),
                                   &error, &place, nullptr);
  if (code == nullptr) {
    refuse("the regular expression \"{}\" is not valid: {}, at character {}", expression,
           error_text(error), place);
  }
  code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
  // Where the system forbids a JIT, the interpreter finds the same matches.
  if (mode == Mode::Tokenizer) pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
}

int Regex::group_count() const {
  uint32_t count = 0;
  pcre2_pattern_info(static_cast<const pcre2_code*>(code_.get()), PCRE2_INFO_CAPTURECOUNT, &count);
  return static_cast<int>(count);
}

std::optional<Regex::Span> Regex::find(std::string_view text, size_t from, int group) const {
  return run(text, from, group, 0);
}

std::optional<std::string> Regex::search(std::string_view text, int group) const {
  return text_of(find(text, 0, group), text);
}

std::optional<std::string> Regex::match_start(std::string_view text, int group) const {
  return text_of(run(text, 0, group, PCRE2_ANCHORED), text);
}

bool Regex::matches_whole(std::string_view text) const {
  return run(text, 0, 0, PCRE2_ANCHORED | PCRE2_ENDANCHORED).has_value();
}

std::string Regex::replace_all(std::string_view text, std::string_view replacement) const {
  std::string replaced(text.size() + 1, '\0');
  int status = PCRE2_ERROR_NOMEMORY;
  while (status == PCRE2_ERROR_NOMEMORY) {  // A call that lacks room says how much it needs.
    PCRE2_SIZE size = replaced.size();
    status =
        pcre2_substitute(static_cast<const pcre2_code*>(code_.get()), units_of(text), text.size(),
                         0, PCRE2_SUBSTITUTE_GLOBAL | PCRE2_SUBSTITUTE_OVERFLOW_LENGTH, nullptr,
                         nullptr, units_of(replacement), replacement.size(),
                         reinterpret_cast<PCRE2_UCHAR*>(replaced.data()), &size);
    if (status < 0 && (status != PCRE2_ERROR_NOMEMORY || size == PCRE2_UNSET))
      refuse("the regular expression \"{}\" failed: {}", expression_, error_text(status));
    replaced.resize(size);
  }
  return replaced;
}

std::optional<Regex::Span> Regex::run(std::string_view text, size_t from, int group,
                                      uint32_t flags) const {
  thread_local const Scratch scratch;
  if (group >= Scratch::kGroups) refuse("'{}' has too many groups", expression_);
  if (mode_ == Mode::Tokenizer) flags |= PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY;
  // Sound expressions backtrack over a run of spaces a few times, however long it is.
  const size_t steps = 1'000'000 + 16 * text.size();
  pcre2_set_match_limit(scratch.context.get(), std::min<size_t>(steps, UINT32_MAX));
  const int status =
      pcre2_match(static_cast<const pcre2_code*>(code_.get()), units_of(text), text.size(), from,
                  flags, scratch.match.get(), scratch.context.get());
  if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (status < 0)
    refuse("the regular expression \"{}\" failed: {}", expression_, error_text(status));
  // The status counts the groups up to the last that took part; 0 means more than we keep.
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(scratch.match.get()) + ptrdiff_t{2} * group;
  if ((status > 0 && group >= status) || bounds[0] == PCRE2_UNSET) return std::nullopt;
  return Span{bounds[0], bounds[1]};
}

}  // namespace shardtune
