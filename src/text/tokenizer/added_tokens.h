#pragma once
// Tokens that are found in the text as they are, before the model sees the rest.

#include <bitset>
#include <functional>
#include <string>
#include <vector>

#include "text/tokenizer/piece.h"
#include "text/tokenizer/tables.h"

namespace shardtune::text {

struct AddedToken {
  std::string content;
  bool special = false;
  bool normalized = false;   // sought after normalizing, not before
  bool lstrip = false;       // takes the white space on its left with it
  bool rstrip = false;       // and on its right
  bool single_word = false;  // not found inside a word
  int32_t id = -1;
};

class AddedTokenFinder {
 public:
  using TokenSink = std::function<void(int32_t id, const Piece&)>;

  void add(std::string_view spelling, const AddedToken& token);

  // Passes on the leftmost, longest tokens and the text between them, in order.
  void split(const Piece& piece, const PieceSink& on_text, const TokenSink& on_token) const;

 private:
  std::vector<AddedToken> tokens_;
  Trie trie_;
  std::bitset<256> first_bytes_;
};

}  // namespace shardtune::text
