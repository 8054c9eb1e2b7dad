#include "data/readers/row.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/json.h"
#include "core/text.h"
#include "data/readers/json.h"

namespace shardtune::data {

std::string_view Cell::kind_name() const {
  constexpr std::array<std::string_view, 7> kNames = {
      "null", "text", "text", "a number", "true or false", "a list", "an object"};
  return kNames[static_cast<size_t>(kind)];
}

void Row::finish() {
  if (!fault.empty()) refuse("{}", fault);
  if (!json.empty()) {
    cells = json_members(json);
    json = {};
    return;
  }
  for (const Cell& cell : cells) {
    if (is_utf8(cell.text)) continue;
    if (passage.present) {
      const std::string_view valid =
          std::string_view(cell.text).substr(0, valid_utf8_bytes(cell.text));
      line += std::count(valid.begin() + std::min(passage.context_bytes, valid.size()), valid.end(),
                         '\n');
    }
    refuse("{}", kNotUtf8);
  }
}

const Cell* Row::find(std::string_view name) const {
  const auto only = [&](const auto& matches) -> const Cell* {
    const auto first = std::find_if(cells.begin(), cells.end(), matches);
    if (first == cells.end()) return nullptr;
    if (std::any_of(first + 1, cells.end(), matches)) {
      refuse("two columns are named `{}`; rename one", name);
    }
    return &*first;
  };
  if (const Cell* exact = only([&](const Cell& cell) { return cell.name == name; })) return exact;
  const std::string key = column_key(name);
  return only([&](const Cell& cell) {
    return cell.name.size() >= key.size() && column_key(cell.name) == key;
  });
}

const Cell* Row::filled(const std::vector<std::string>& names) const {
  for (const std::string& name : names) {
    const Cell* cell = find(name);
    if (cell != nullptr && cell->kind != Cell::Kind::Null) return cell;
  }
  return nullptr;
}

std::string Row::place() const {
  if (origin->is_clip) return origin->file;
  return fmt::format("{}, {} {}", origin->file, origin->unit, line);
}

std::string Row::column_names() const {
  constexpr size_t kMostShown = 30;
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(cells.size(), kMostShown); ++i) {
    names.push_back(excerpt(cells[i].name));
  }
  if (cells.size() > kMostShown) names.emplace_back("...");
  return names.empty() ? "none" : join(names);
}

int64_t Row::bytes() const {
  size_t total = sizeof(Row) + json.size();
  for (const Cell& cell : cells) total += sizeof(Cell) + cell.name.size() + cell.text.size();
  return static_cast<int64_t>(total);
}

std::string_view trim(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
    while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
    for (const std::string_view blank : {"\u00a0", "\ufeff"}) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::string column_key(std::string_view name) {
  std::string key = lower_case(trim(name));
  std::replace_if(
      key.begin(), key.end(), [](char c) { return c == ' ' || c == '-'; }, '_');
  return key;
}

bool has_column_key(const std::vector<std::string>& names, std::string_view key) {
  return std::ranges::any_of(names, [&](const auto& name) { return column_key(name) == key; });
}

std::string excerpt(std::string_view text) {
  size_t end = std::min<size_t>(text.size(), 48);
  while (end > 0 && end < text.size() && continues_character(text[end])) --end;
  return Json(text.substr(0, end)).dump() + (end < text.size() ? "..." : "");
}

}  // namespace shardtune::data
