#pragma once
// Walking UTF-8 text, and the character classes that tokenizers and templates need.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/utf8.h"

namespace shardtune::text {

struct Char {
  char32_t code;
  size_t size;  // in bytes
};

// The character that starts at `position`, in valid text.
inline Char char_at(std::string_view text, size_t position) {
  const auto lead = static_cast<uint8_t>(text[position]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code = lead & (0xFFU >> (size + 1));
  for (size_t i = 1; i < size; ++i) code = code << 6 | (text[position + i] & 0x3F);
  return {code, size};
}

// The character that ends at `position`.
inline Char char_before(std::string_view text, size_t position) {
  do {
    --position;
  } while (position > 0 && continues_character(text[position]));
  return char_at(text, position);
}

inline bool is_ascii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }

size_t count_chars(std::string_view text);
void append_utf8(std::string& text, char32_t code);

// Unicode's White_Space, and Python's wider notion of it.
bool is_space(char32_t code);
inline bool is_python_space(char32_t code) { return is_space(code) || (code >= 28 && code <= 31); }
// What a regular expression's \w matches.
bool is_word_char(char32_t code);
bool is_printable(char32_t code);

std::string to_lower(std::string_view text);
std::string to_upper(std::string_view text);
// Unicode's normal forms, of valid text.
std::string to_nfc(std::string_view text);
std::string to_nfkc(std::string_view text);
std::string to_nfkd(std::string_view text);
// What a decimal digit of any script stands for; -1 for any other character.
int digit_value(char32_t code);

template <typename Predicate>
std::string_view strip_left(std::string_view text, Predicate strips) {
  while (!text.empty() && strips(char_at(text, 0).code)) text.remove_prefix(char_at(text, 0).size);
  return text;
}

template <typename Predicate>
std::string_view strip_right(std::string_view text, Predicate strips) {
  while (!text.empty()) {
    const Char last = char_before(text, text.size());
    if (!strips(last.code)) break;
    text.remove_suffix(last.size);
  }
  return text;
}

// Like text.find, in linear time whatever the input.
size_t find_text(std::string_view text, std::string_view needle, size_t from = 0);

}  // namespace shardtune::text
