#include "text/tokenizer/added_tokens.h"

#include <algorithm>

#include "text/unicode.h"

namespace shardtune::text {
namespace {

bool stands_alone(std::string_view text, size_t begin, size_t end) {
  return (begin == 0 || !is_word_char(char_before(text, begin).code)) &&
         (end == text.size() || !is_word_char(char_at(text, end).code));
}

}  // namespace

void AddedTokenFinder::add(std::string_view spelling, const AddedToken& token) {
  if (spelling.empty()) return;
  trie_.add(spelling, static_cast<int32_t>(tokens_.size()));
  tokens_.push_back(token);
  first_bytes_.set(static_cast<uint8_t>(spelling.front()));
}

void AddedTokenFinder::split(const Piece& piece, const PieceSink& on_text,
                             const TokenSink& on_token) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  for (size_t begin = 0, end = 0; !tokens_.empty() && begin < text.size(); begin = end) {
    end = begin + 1;
    if (!first_bytes_[static_cast<uint8_t>(text[begin])]) continue;
    const AddedToken* token = nullptr;
    trie_.for_each_prefix(text.substr(begin), [&](size_t length, int32_t index) {
      token = &tokens_[index];
      end = begin + length;
    });
    if (token == nullptr || (token->single_word && !stands_alone(text, begin, end))) continue;

    std::string_view before = text.substr(done, std::max(begin, done) - done);
    if (token->lstrip) before = strip_right(before, is_space);
    if (!before.empty()) on_text(piece.slice(done, done + before.size()));
    on_token(token->id, piece.slice(begin, end));
    done = std::max(done, end);
    if (token->rstrip) done = text.size() - strip_left(text.substr(done), is_space).size();
  }
  if (done < text.size()) on_text(piece.slice(done, text.size()));
}

}  // namespace shardtune::text
