#pragma once
// Text on its way through a tokenizer, which can remember where each of its bytes came from.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace shardtune::text {

// Bytes of the text that is being encoded.
struct Origin {
  uint32_t begin;
  uint32_t end;
};

// A view of valid UTF-8.
struct Piece {
  std::string_view text;
  const Origin* origins = nullptr;  // one for each byte, or null if no one asked
  bool at_start = true;             // of the whole text

  size_t size() const { return text.size(); }
  Piece slice(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), origins == nullptr ? nullptr : origins + begin,
            at_start && begin == 0};
  }
  Origin origin(size_t begin, size_t end) const {
    return {origins[begin].begin, origins[end - 1].end};
  }
};

// Builds a changed copy of a piece, from left to right.
class Rewriter {
 public:
  explicit Rewriter(const Piece& source) : source_(source) { text_.reserve(source.size()); }

  // Copies the source's bytes [begin, end).
  void keep(size_t begin, size_t end);
  // Writes `text`, which stands for the source's bytes [begin, end). That range is not empty.
  void put(std::string_view text, size_t begin, size_t end);
  // Writes `text` ahead of the source's first character.
  void prepend(std::string_view text);

  // Valid until the next change.
  Piece piece() const {
    return {text_, source_.origins == nullptr ? nullptr : origins_.data(), source_.at_start};
  }

 private:
  void before_writing(size_t bytes, size_t source_begin);

  Piece source_;
  std::string text_;
  std::vector<Origin> origins_;
};

using PieceSink = std::function<void(const Piece&)>;

// A normalizer or pre-tokenizer: takes a piece that is not empty and passes on what it becomes.
using Stage = std::function<void(const Piece&, const PieceSink&)>;

// Runs the stages one after another. Empty pieces are dropped.
void run_stages(const std::vector<Stage>& stages, const Piece& piece, const PieceSink& sink,
                size_t first = 0);

}  // namespace shardtune::text
