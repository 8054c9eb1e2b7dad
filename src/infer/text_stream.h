#pragma once
// Hands out an answer's text while it grows. It holds back what later tokens could still change:
// part of a character, or the start of a stop string.

#include <string>

#include "infer/stop_strings.h"

namespace shardtune {

class TextStream {
 public:
  explicit TextStream(StopStrings stop) : stop_(std::move(stop)) {}

  // Each takes the whole text so far, and returns the part to show now.
  std::string advance(std::string_view text);
  std::string finish(std::string_view text) { return beyond_shown(stop_.cut(text)); }

 private:
  std::string beyond_shown(std::string_view text);

  StopStrings stop_;
  std::string shown_;
};

}  // namespace shardtune
