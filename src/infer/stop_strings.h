#pragma once
// Strings that end an answer. One may span tokens, or begin and end inside them.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace shardtune {

class StopStrings {
 public:
  StopStrings() = default;
  // They are looked for in the text that `tokenizer` decodes with `specials`.
  StopStrings(std::vector<std::string> strings, Tokenizer tokenizer, Specials specials);

  // Whether an answer's last token completes one.
  bool ends(std::span<const int32_t> ids) const;
  // The text before the first of them.
  std::string_view cut(std::string_view text) const;
  // The same, and without an end that further text could turn into one.
  std::string_view settled(std::string_view text) const;

 private:
  std::vector<std::string> strings_;
  std::optional<Tokenizer> tokenizer_;
  Specials specials_ = Specials::With;
};

}  // namespace shardtune
