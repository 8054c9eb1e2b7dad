#include <algorithm>
#include <utility>

#include "data/readers/formats.h"

namespace shardtune::data {
namespace {

class FastaReader final : public RowReader {
 public:
  explicit FastaReader(TextInput input)
      : input_(std::move(input)),
        origin_(std::make_shared<Origin>(Origin{.file = input_.name(), .is_fasta = true})) {
    advance();
  }

  bool next(Row& row) override {
    if (!line_) return false;
    row.origin = origin_;
    row.line = line_->number;
    if (!at_header()) {
      row.fault = "expected a FASTA header, which starts with '>'";
      take_sequence();
      return true;
    }
    std::string header(trim(line_->text.substr(1)));
    advance();
    std::string sequence = take_sequence();
    if (std::cmp_greater(header.size() + sequence.size(), kMaxRowBytes)) {
      row.fault = too_long_message();
    } else if (sequence.empty()) {
      row.fault = "the header has no sequence under it";
    } else {
      row.cells = {{"id", Cell::Kind::Text, header.substr(0, header.find_first_of(" \t"))},
                   {"header", Cell::Kind::Text, header},
                   {"sequence", Cell::Kind::Untyped, std::move(sequence)}};
    }
    return true;
  }

 private:
  // To the next line that is neither blank nor a comment.
  void advance() {
    while ((line_ = input_.read_line())) {
      line_->text = trim(line_->text);
      if (!line_->text.empty() && line_->text[0] != ';' && line_->text[0] != '#') return;
    }
  }

  bool at_header() const { return line_->text[0] == '>'; }

  std::string take_sequence() {
    std::string sequence;
    for (; line_ && !at_header(); advance()) {
      if (std::cmp_greater(sequence.size(), kMaxRowBytes)) continue;
      std::remove_copy_if(line_->text.begin(), line_->text.end(), std::back_inserter(sequence),
                          is_space);
    }
    return sequence;
  }

  TextInput input_;
  std::shared_ptr<const Origin> origin_;
  std::optional<Line> line_;
};

}  // namespace

std::unique_ptr<RowReader> read_fasta(TextInput input) {
  return std::make_unique<FastaReader>(std::move(input));
}

}  // namespace shardtune::data
