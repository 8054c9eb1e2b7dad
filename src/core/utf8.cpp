#include "core/utf8.h"

namespace shardtune {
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

}  // namespace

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

}  // namespace shardtune
