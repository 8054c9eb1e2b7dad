#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "core/error.h"

namespace shardtune::text {
namespace {

utf8proc_category_t category(char32_t code) {
  return utf8proc_category(static_cast<int32_t>(code));
}

// `exception` is the one common character whose other case is the two of `expansion`.
std::string change_case(std::string_view text, int32_t (*change)(int32_t), char32_t exception,
                        std::string_view expansion) {
  std::string changed;
  for (size_t i = 0; i < text.size();) {
    const Char next = char_at(text, i);
    if (next.code == exception) {
      changed += expansion;
    } else {
      append_utf8(changed, change(static_cast<int32_t>(next.code)));
    }
    i += next.size;
  }
  return changed;
}

std::string normal_form(std::string_view text, int options) {
  utf8proc_uint8_t* bytes = nullptr;
  const auto size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &bytes,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | options));
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(bytes, std::free);
  if (size < 0) fail("cannot normalize a text: {}", utf8proc_errmsg(size));
  return {bytes, bytes + size};
}

}  // namespace

size_t count_chars(std::string_view text) {
  return text.size() - std::count_if(text.begin(), text.end(), continues_character);
}

void append_utf8(std::string& text, char32_t code) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<int32_t>(code), bytes.data());
  text.append(bytes.begin(), bytes.begin() + size);
}

bool is_space(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  const utf8proc_category_t kind = category(code);
  return code == 0x85 || (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP);
}

bool is_word_char(char32_t code) {
  const utf8proc_category_t kind = category(code);
  return (kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_NL) ||
         kind == UTF8PROC_CATEGORY_PC || code == 0x200C || code == 0x200D;
}

bool is_printable(char32_t code) {
  const utf8proc_category_t kind = category(code);
  return code == ' ' || (kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_SO);
}

std::string to_lower(std::string_view text) {
  return change_case(text, utf8proc_tolower, U'İ', "i\u0307");
}

std::string to_upper(std::string_view text) {
  return change_case(text, utf8proc_toupper, U'ß', "SS");
}

std::string to_nfc(std::string_view text) { return normal_form(text, UTF8PROC_COMPOSE); }

std::string to_nfkc(std::string_view text) {
  return normal_form(text, UTF8PROC_COMPAT | UTF8PROC_COMPOSE);
}

std::string to_nfkd(std::string_view text) {
  return normal_form(text, UTF8PROC_COMPAT | UTF8PROC_DECOMPOSE);
}

// Unicode keeps each script's digits in a run of ten, from zero.
int digit_value(char32_t code) {
  int count = 0;
  while (category(code - count) == UTF8PROC_CATEGORY_ND) ++count;
  return (count - 1) % 10;
}

size_t find_text(std::string_view text, std::string_view needle, size_t from) {
  if (from + needle.size() > text.size()) return std::string_view::npos;
  if (needle.empty()) return from;
  const void* found = memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

}  // namespace shardtune::text
