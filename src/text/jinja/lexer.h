#pragma once
// Cuts a template into tokens, with Jinja's trim_blocks and lstrip_blocks on, as in transformers.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shardtune::text::jinja {

struct Token {
  enum class Kind : uint8_t { Text, Name, String, Number, Symbol, End };

  Kind kind;
  std::string
      text;  // a string's has its escapes resolved; a tag's ends are symbols, without - or +
  int line;
};

// The last token is an End. Refusals give the line.
std::vector<Token> lex(std::string_view source);

}  // namespace shardtune::text::jinja
