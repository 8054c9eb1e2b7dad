#include "data/encoding/spelling.h"

#include <algorithm>

#include "core/regex.h"
#include "data/encoding/columns.h"

namespace shardtune::data {
namespace {

constexpr Omission::Kind kUnseenSpelling = {
    "text that only looks plain: no-break spaces, curly apostrophes, en dashes, full-width "
    "letters, "
    "separate accents or a space at both ends",
    "It is tokenized as it is written, so clean it first if that is not meant"};

}  // namespace

void note_unseen_spellings(const Context& context, const Row& row, Encoded& result) {
  // A list or an object is still JSON, with its escapes and quotes.
  static const Regex kSpelling(
      R"([\x{A0}\x{300}-\x{36F}\x{FF21}-\x{FF3A}\x{FF41}-\x{FF5A}]|\x{2019}\w|\x{2013} |)"
      R"(\\u(?i:00a0|03[0-6]|ff[24][1-9a-f]|ff[35][0-9a]|2019\w|2013 )|)"
      R"((?:\A|: ?") [^"]* (?:\z|"))",
      Regex::Mode::Tokenizer);
  for (const Cell& cell : row.cells) {
    const auto is_it = [&](const auto& name) { return column_key(name) == column_key(cell.name); };
    if (cell.is_used && kSpelling.find(cell.text) &&
        std::ranges::none_of(context.layout().labels, is_it))
      result.omissions.push_back({&kUnseenSpelling, cell.name});
  }
}

}  // namespace shardtune::data
