#include "text/tokenizer/piece.h"

#include "core/error.h"
#include "text/budget.h"
#include "text/unicode.h"

namespace shardtune::text {

void Rewriter::before_writing(size_t bytes, size_t source_begin) {
  Budget::spend(bytes);
  if (text_.size() + bytes > INT32_MAX) refuse("a text is over 2 GiB once it is normalized");
  if (text_.empty() && bytes > 0 && source_begin > 0) source_.at_start = false;
}

void Rewriter::keep(size_t begin, size_t end) {
  before_writing(end - begin, begin);
  text_ += source_.text.substr(begin, end - begin);
  if (source_.origins == nullptr) return;
  origins_.insert(origins_.end(), source_.origins + begin, source_.origins + end);
}

void Rewriter::put(std::string_view text, size_t begin, size_t end) {
  before_writing(text.size(), begin);
  text_ += text;
  if (source_.origins != nullptr) origins_.resize(text_.size(), source_.origin(begin, end));
}

void Rewriter::prepend(std::string_view text) { put(text, 0, char_at(source_.text, 0).size); }

void run_stages(const std::vector<Stage>& stages, const Piece& piece, const PieceSink& sink,
                size_t first) {
  if (piece.text.empty()) return;
  if (first == stages.size()) {
    sink(piece);
    return;
  }
  const auto rest = [&](const Piece& next) { run_stages(stages, next, sink, first + 1); };
  stages[first](piece, std::cref(rest));
}

}  // namespace shardtune::text
