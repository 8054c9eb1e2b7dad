#include "infer/text_stream.h"

#include <algorithm>

#include "core/utf8.h"

namespace shardtune {

std::string TextStream::advance(std::string_view text) {
  while (text.ends_with(kReplacementCharacter)) text.remove_suffix(kReplacementCharacter.size());
  return beyond_shown(stop_.settled(text));
}

// A tokenizer may revise its text, as when it drops the space before a full stop.
std::string TextStream::beyond_shown(std::string_view text) {
  size_t same = std::ranges::mismatch(text, shown_).in1 - text.begin();
  if (same == text.size()) return "";
  while (same > 0 && continues_character(text[same])) --same;
  shown_ = text;
  return shown_.substr(same);
}

}  // namespace shardtune
