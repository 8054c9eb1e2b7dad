#include "data/encoding/printed_list.h"

#include <algorithm>
#include <array>
#include <string>

#include "core/regex.h"
#include "core/text.h"
#include "data/readers/json.h"

namespace shardtune::data {
namespace {

constexpr std::string_view kQuoted = R"re("(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')re";
constexpr auto kMissing = std::to_array<std::string_view>(
    {"null", "None", "NaN", "nan", "Infinity", "-Infinity", "inf", "-inf"});

// What lies between a string's quotes. Python has two escapes that JSON lacks.
std::string unescaped(std::string_view text) {
  std::string json;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view piece = text[at] == '\\' ? text.substr(at++, 2) : text.substr(at, 1);
    if (piece == R"(\x)") {
      json += R"(\u00)";
    } else if (piece == "\"") {
      json += R"(\")";
    } else {
      json += piece == R"(\')" ? "'" : piece;
    }
  }
  return json_elements("[\"" + json + "\"]").front().text;
}

Cell item_of(std::string_view word, bool has_brackets) {
  const bool is_quoted =
      word.size() > 1 && contains("'\"", word.substr(0, 1)) && word.back() == word.front();
  if (!is_quoted && has_brackets && std::ranges::count(kMissing, word) > 0) return {};
  if (is_quoted) word = word.substr(1, word.size() - 2);
  const bool has_escapes = is_quoted && has_brackets && contains(word, "\\");
  return {.kind = Cell::Kind::Untyped, .text = has_escapes ? unescaped(word) : std::string(word)};
}

}  // namespace

std::vector<Cell> printed_items(std::string_view list, bool has_brackets) {
  static const Regex kQuotedItem(fmt::format(R"((?<![^\s,])(?:{}))", kQuoted));
  static const Regex kBetweenCommas(fmt::format(R"((?:{})(?=\s*(?:,|$))|[^,\s][^,]*)", kQuoted));
  static const Regex kBetweenSpaces(fmt::format(R"({}|\S+)", kQuoted));
  list = trim(list);
  if (has_brackets) list = list.substr(1, list.size() - 2);
  const bool has_commas = !has_brackets || contains(kQuotedItem.replace_all(list, ""), ",");
  const Regex& item = has_commas ? kBetweenCommas : kBetweenSpaces;
  std::vector<Cell> items;
  for (auto at = item.find(list); at; at = item.find(list, at->end))
    items.push_back(item_of(trim(list.substr(at->begin, at->end - at->begin)), has_brackets));
  return items;
}

}  // namespace shardtune::data
