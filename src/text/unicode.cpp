#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace shardtune::text {
namespace {

struct Sequence {
  size_t size;  // of the character, or of as much of one as is there
  bool valid;
};

Sequence sequence_at(std::string_view bytes, size_t position) {
  const auto lead = static_cast<uint8_t>(bytes[position]);
  if (lead < 0xC2 || lead > 0xF4) return {1, lead < 0x80};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t i = 1; i < size; ++i, low = 0x80, high = 0xBF) {
    if (position + i == bytes.size()) return {i, false};
    const auto byte = static_cast<uint8_t>(bytes[position + i]);
    if (byte < low || byte > high) return {i, false};
  }
  return {size, true};
}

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

}  // namespace

size_t count_chars(std::string_view text) {
  return text.size() - std::count_if(text.begin(), text.end(), is_continuation);
}

void append_utf8(std::string& text, char32_t code) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<int32_t>(code), bytes.data());
  text.append(bytes.begin(), bytes.begin() + size);
}

size_t valid_utf8_bytes(std::string_view bytes) {
  size_t position = 0;
  while (position < bytes.size()) {
    const Sequence next = sequence_at(bytes, position);
    if (!next.valid) break;
    position += next.size;
  }
  return position;
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  for (size_t position = 0; position < bytes.size();) {
    const Sequence next = sequence_at(bytes, position);
    text += next.valid ? bytes.substr(position, next.size) : kReplacementCharacter;
    position += next.size;
  }
  return text;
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

size_t find_text(std::string_view text, std::string_view needle, size_t from) {
  if (from + needle.size() > text.size()) return std::string_view::npos;
  if (needle.empty()) return from;
  const void* found = memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

}  // namespace shardtune::text
