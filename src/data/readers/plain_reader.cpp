#include <utility>

#include "data/readers/formats.h"

namespace shardtune::data {
namespace {

constexpr size_t kPassageBytes = 64 * kKiB;
constexpr size_t kContextBytes = 16;

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

size_t character_start(std::string_view text, size_t at) {
  while (at > 0 && continues_character(text[at])) --at;
  return at;
}

// A place in the second half of `text` that no token crosses, so that passages can be tokenized
// apart: before a space between words, or, in writing that has none, after a lone line break.
size_t find_cut(std::string_view text) {
  const auto in_word = [&](size_t at) { return is_letter(text[at]) || (text[at] & 0x80) != 0; };
  for (size_t at = kPassageBytes; at + 1 < text.size(); ++at) {
    if (text[at] == ' ' && in_word(at - 1) && in_word(at + 1)) return at;
  }
  for (size_t at = kPassageBytes; at < text.size(); ++at) {
    if (text[at - 1] == '\n' && !is_space(text[at - 2]) && !is_space(text[at])) return at;
  }
  return std::max(character_start(text, kPassageBytes), kPassageBytes - 3);
}

class DocumentReader final : public RowReader {
 public:
  explicit DocumentReader(TextInput input)
      : input_(std::move(input)), origin_(std::make_shared<Origin>(Origin{input_.name()})) {}

  bool next(Row& row) override {
    const std::string_view ahead = input_.peek(2 * kPassageBytes).substr(0, 2 * kPassageBytes);
    if (ahead.empty()) return false;
    const bool last = ahead.size() < 2 * kPassageBytes;
    const std::string_view text = last ? ahead : ahead.substr(0, find_cut(ahead));
    row.origin = origin_;
    row.line = input_.line();
    row.passage = {.present = true, .last = last, .context_bytes = context_.size()};
    row.cells = {{"text", Cell::Kind::Text, context_ + std::string(text)}};
    if (!last) context_ = text.substr(character_start(text, text.size() - kContextBytes));
    input_.skip(text.size());
    return true;
  }

 private:
  TextInput input_;
  std::shared_ptr<const Origin> origin_;
  std::string context_;
};

class LineReader final : public RowReader {
 public:
  explicit LineReader(TextInput input)
      : input_(std::move(input)), origin_(std::make_shared<Origin>(Origin{input_.name()})) {}

  bool next(Row& row) override {
    while (const auto line = input_.read_line()) {
      if (trim(line->text).empty()) continue;
      row.origin = origin_;
      row.line = line->number;
      row.cells = {{"text", Cell::Kind::Text, std::string(line->text)}};
      if (std::cmp_greater(line->text.size(), kMaxRowBytes)) row.fault = too_long_message();
      return true;
    }
    return false;
  }

 private:
  TextInput input_;
  std::shared_ptr<const Origin> origin_;
};

}  // namespace

std::unique_ptr<RowReader> read_document(TextInput input) {
  return std::make_unique<DocumentReader>(std::move(input));
}

std::unique_ptr<RowReader> read_lines(TextInput input) {
  return std::make_unique<LineReader>(std::move(input));
}

}  // namespace shardtune::data
