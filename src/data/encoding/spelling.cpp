#include "data/encoding/spelling.h"

#include <algorithm>

#include "core/json.h"
#include "core/regex.h"
#include "data/encoding/columns.h"
#include "data/encoding/padding.h"
#include "data/readers/json.h"
#include "text/unicode.h"

namespace shardtune::data {
namespace {

constexpr Omission::Kind kUnseenSpelling = {
    "text that only looks plain: no-break spaces, curly apostrophes, en dashes, full-width "
    "letters or separate accents",
    "It is used as it is written; set clean_text: true if that is not meant"};

// What a prompt or a conversation may take in, beside the columns of a layout.
constexpr std::string_view kPromptColumns =
    "messages conversations system tools functions chat_template_kwargs input history text";

bool is_full_width_letter(char32_t code) {
  return (code >= U'Ａ' && code <= U'Ｚ') || (code >= U'ａ' && code <= U'ｚ');
}

// Quotation marks and ranges such as 1914–1918 are meant, so they stay.
std::string with_plain_characters(std::string_view written) {
  static const Regex kApostrophe(R"((?<=[\p{Latin}\d])\x{2019}(?=\p{Latin}))",
                                 Regex::Mode::Tokenizer);
  static const Regex kDash(R"( \x{2013})", Regex::Mode::Tokenizer);
  std::string narrow;
  for (size_t at = 0; at < written.size();) {
    auto [code, size] = text::char_at(written, at);
    if (code == U'\u00a0' || code == U'\u202f') code = U' ';
    if (is_full_width_letter(code)) code -= U'Ａ' - U'A';
    text::append_utf8(narrow, code);
    at += size;
  }
  return kDash.replace_all(kApostrophe.replace_all(text::to_nfc(narrow), "'"), " -");
}

bool is_json_container(std::string_view text) {
  const std::string_view json = trim(text);
  if (!json.starts_with('[') && !json.starts_with('{')) return false;
  try {
    json.starts_with('[') ? json_elements(text) : json_members(text);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

bool is_ascii_without_escapes(std::string_view written) {
  return std::ranges::all_of(written, text::is_ascii) && !contains(written, "\\u");
}

// JSON may spell any character as an escape, and may lie within JSON, as a call's arguments do.
// Its strings that change are written anew, and every other byte stays.
std::string plain_text_of(std::string_view written) {
  if (is_ascii_without_escapes(written)) return std::string(written);
  if (!is_json_container(written)) return with_plain_characters(written);
  std::string plain;
  for (size_t start = written.find('"'); start != kNowhere; start = written.find('"')) {
    const std::string literal(written.substr(start, json_value_end(written.substr(start))));
    plain += written.substr(0, start);
    written.remove_prefix(start + literal.size());
    if (is_ascii_without_escapes(literal)) {
      plain += literal;
      continue;
    }
    const std::string value = json_elements("[" + literal + "]").front().text;
    const std::string cleaned = plain_text_of(value);
    plain += cleaned == value ? literal : Json(cleaned).dump();
  }
  return plain += written;
}

// Not labels, ids, paths, or a reward function's own columns.
bool holds_text(const RowLayout& layout, const Cell& cell) {
  const std::string key = column_key(cell.name);
  return has_word(kPromptColumns, key) || has_column_key(layout.targets, key) ||
         has_column_key(layout.others, key) ||
         (has_column_key(layout.inputs, key) && !layout.reads_clips);
}

}  // namespace

bool only_looks_plain(std::string_view text) { return plain_text_of(text) != text; }

Row with_plain_spellings(const Context& context, Row row) {
  if (row.passage.present) {
    std::string& text = row.cells.front().text;
    const std::string before = with_plain_characters(text.substr(0, row.passage.context_bytes));
    text = before + with_plain_characters(text.substr(row.passage.context_bytes));
    row.passage.context_bytes = before.size();
    return row;
  }
  for (Cell& cell : row.cells) {
    if (!holds_text(context.layout(), cell)) continue;
    cell.text = plain_text_of(cell.text);
    remove_padding(cell);
  }
  return row;
}

void note_unseen_spellings(const Context& context, const Row& row, Encoded& result) {
  for (const Cell& cell : row.cells) {
    if (!cell.is_used || !holds_text(context.layout(), cell)) continue;
    if (!context.settings().clean_text && only_looks_plain(cell.text))
      result.omissions.push_back({&kUnseenSpelling, cell.name});
    note_outer_spaces(cell, result);
  }
}

}  // namespace shardtune::data
