// BERT's model: the longest piece that a word starts with, then the longest that continues it.

#include "text/tokenizer/model.h"
#include "text/tokenizer/tables.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

class WordPiece final : public Model {
 public:
  explicit WordPiece(ModelSpec& spec) : Model(spec), longest_word_(spec.longest_word) {
    for (int32_t id = 0; id < vocabulary().size(); ++id) {
      const std::string_view piece = vocabulary().token(id);
      starts_.add(piece, id);
      if (piece.starts_with(spec.continuing_prefix))
        continuations_.add(piece.substr(spec.continuing_prefix.size()), id);
    }
  }

  // A word is spelled whole, or is unknown.
  void tokenize(std::string_view word, std::vector<WordToken>& tokens) const override {
    const size_t before = tokens.size();
    if (count_chars(word) <= longest_word_ && spell(word, tokens)) return;
    tokens.resize(before);
    tokens.push_back({unknown_id(), 0, static_cast<uint32_t>(word.size())});
  }

 private:
  bool spell(std::string_view word, std::vector<WordToken>& tokens) const {
    for (uint32_t at = 0; at < word.size(); at = tokens.back().end) {
      std::optional<WordToken> longest;
      (at == 0 ? starts_ : continuations_)
          .for_each_prefix(word.substr(at), [&](size_t length, int32_t id) {
            longest = {id, at, at + static_cast<uint32_t>(length)};
          });
      if (!longest) return false;
      tokens.push_back(*longest);
    }
    return true;
  }

  size_t longest_word_;
  Trie starts_;
  Trie continuations_;
};

}  // namespace

std::unique_ptr<Model> make_word_piece(ModelSpec& spec) {
  return std::make_unique<WordPiece>(spec);
}

}  // namespace shardtune::text
