#include "data/encoding/spelling.h"

#include <algorithm>

#include "core/json.h"
#include "core/regex.h"
#include "data/encoding/columns.h"
#include "data/readers/json.h"
#include "text/unicode.h"

namespace shardtune::data {
namespace {

constexpr Omission::Kind kUnseenSpelling = {
    "text that only looks plain: no-break spaces, curly apostrophes, en dashes, full-width "
    "letters, separate accents or a space at both ends",
    "It is tokenized as it is written; set clean_text: true if that is not meant"};

bool is_full_width_letter(char32_t code) {
  return (code >= U'Ａ' && code <= U'Ｚ') || (code >= U'ａ' && code <= U'ｚ');
}

// Quotation marks and ranges such as 1914–1918 are meant, so they stay.
std::string with_plain_characters(std::string_view written) {
  if (std::ranges::all_of(written, text::is_ascii)) return std::string(written);
  static const Regex kApostrophe(R"(\x{2019}(?=\w))", Regex::Mode::Tokenizer);
  static const Regex kDash(R"((?<= )\x{2013}|\x{2013}(?= ))", Regex::Mode::Tokenizer);
  std::string narrow;
  for (size_t at = 0; at < written.size();) {
    auto [code, size] = text::char_at(written, at);
    if (code == U'\u00a0') code = U' ';
    if (is_full_width_letter(code)) code -= U'Ａ' - U'A';
    text::append_utf8(narrow, code);
    at += size;
  }
  return kDash.replace_all(kApostrophe.replace_all(text::to_nfc(narrow), "'"), "-");
}

// A space at one end alone is how a prompt and its answer are joined.
std::string plain_string(std::string_view written) {
  std::string plain = with_plain_characters(written);
  const size_t first = plain.find_first_not_of(' ');
  if (first == 0 || first == kNowhere || !plain.ends_with(' ')) return plain;
  return plain.substr(first, plain.find_last_not_of(' ') + 1 - first);
}

// Spares most text the cleaning. It may be JSON, with escapes and quotes.
bool may_only_look_plain(std::string_view text) {
  static const Regex kSuspect(R"([^\x00-\x7F]|\\u|\A |" )", Regex::Mode::Tokenizer);
  return kSuspect.find(text).has_value();
}

std::string plain_literal(const std::string& literal) {
  if (!may_only_look_plain(literal)) return literal;
  try {
    const std::string written = json_elements("[" + literal + "]").front().text;
    const std::string plain = plain_string(written);
    return plain == written ? literal : Json(plain).dump();
  } catch (const InputError&) {
    return literal;  // Text in brackets need not be JSON.
  }
}

// Rewrites the strings that change, and leaves every other byte.
std::string with_plain_strings(std::string_view json) {
  std::string plain;
  for (size_t start = json.find('"'); start != kNowhere; start = json.find('"')) {
    const std::string literal(json.substr(start, json_value_end(json.substr(start))));
    plain += json.substr(0, start);
    plain += plain_literal(literal);
    json.remove_prefix(start + literal.size());
  }
  return plain += json;
}

std::string plain_text_of(const Cell& cell) {
  if (!cell.is_string()) return with_plain_strings(cell.text);
  // A table keeps a conversation in a string.
  return plain_string(is_list(cell) ? with_plain_strings(cell.text) : cell.text);
}

bool holds_text(const Context& context, const Cell& cell) {
  const RowLayout& layout = context.layout();
  const std::string key = column_key(cell.name);
  const auto is_it = [&](const std::string& name) { return column_key(name) == key; };
  return key != "id" && std::ranges::none_of(layout.labels, is_it) &&
         !(layout.reads_clips && std::ranges::any_of(layout.inputs, is_it));
}

}  // namespace

Row with_plain_spellings(const Context& context, Row row) {
  if (row.passage.present) {
    std::string& text = row.cells.front().text;
    const std::string before = with_plain_characters(text.substr(0, row.passage.context_bytes));
    text = before + with_plain_characters(text.substr(row.passage.context_bytes));
    row.passage.context_bytes = before.size();
    return row;
  }
  for (Cell& cell : row.cells) {
    if (holds_text(context, cell)) cell.text = plain_text_of(cell);
  }
  return row;
}

void note_unseen_spellings(const Context& context, const Row& row, Encoded& result) {
  for (const Cell& cell : row.cells) {
    if (cell.is_used && may_only_look_plain(cell.text) && holds_text(context, cell) &&
        plain_text_of(cell) != cell.text)
      result.omissions.push_back({&kUnseenSpelling, cell.name});
  }
}

}  // namespace shardtune::data
