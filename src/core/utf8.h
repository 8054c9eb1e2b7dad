#pragma once
// Checking and repairing UTF-8.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace shardtune {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

constexpr bool continues_character(char byte) {
  return (static_cast<uint8_t>(byte) & 0xC0) == 0x80;
}

// The length of the longest prefix that is valid UTF-8.
size_t valid_utf8_bytes(std::string_view bytes);
inline bool is_utf8(std::string_view bytes) { return valid_utf8_bytes(bytes) == bytes.size(); }
// Puts U+FFFD in place of each broken sequence.
std::string repair_utf8(std::string_view bytes);

}  // namespace shardtune
