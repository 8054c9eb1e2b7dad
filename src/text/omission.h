#pragma once
// Something in a row that does not reach the tokens. Each kind is counted, and reported once.

#include <string>
#include <string_view>

namespace shardtune {

struct Omission {
  struct Kind {
    std::string_view what;  // follows "3 of 10 rows had"
    std::string_view advice;
  };
  const Kind* kind = nullptr;  // a constant
  std::string name;            // of the key, role or column, if that helps
  std::string text;            // the first words that are missing, if only some may be
};

}  // namespace shardtune
