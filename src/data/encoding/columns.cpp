#include "data/encoding/columns.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/error.h"
#include "core/text.h"
#include "data/encoding/printed_list.h"
#include "data/example.h"
#include "data/readers/json.h"

namespace shardtune::data {
namespace {

void check_count(const Cell& cell, size_t found, size_t needed) {
  if (found == needed) return;
  refuse("`{}` has {} entries for {} tokens; it needs one for each", cell.name, found, needed);
}

std::string alternatives(const Names& names) { return "`" + join(names, "` or `") + "`"; }

// The items of a flat list, as written. Ids come by the million, so nothing is built for each.
template <typename Visit>
void for_each_word(const Cell& cell, const Visit& visit) {
  cell.is_used = true;
  const bool bracketed = is_list(cell);
  if (!bracketed && !cell.is_string()) {
    refuse("`{}` must be a list but is {}", cell.name, cell.kind_name());
  }
  std::string_view text = trim(cell.text);
  if (bracketed) text = text.substr(1, text.size() - 2);
  // Lists in tables are written by Python's and NumPy's printers as often as by JSON's.
  const std::string_view gaps = bracketed ? " ,\t\n'\"" : " ,\t\n";
  const bool separated = bracketed || text.find_first_of(gaps) != std::string_view::npos;
  for (size_t at = 0; (at = text.find_first_not_of(gaps, at)) != std::string_view::npos;) {
    size_t end = separated ? std::min(text.find_first_of(gaps, at), text.size()) : at + 1;
    while (end < text.size() && continues_character(text[end])) ++end;
    visit(text.substr(at, end - at));
    at = end;
  }
}

void remove_padding(const Row& row, std::vector<int32_t>& values) {
  const Cell* attention = row.filled({"attention_mask"});
  if (attention == nullptr || values.empty()) return;
  const std::vector<bool> real = mask_of(*attention);
  check_count(*attention, real.size(), values.size());
  size_t kept = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (real[i]) values[kept++] = values[i];
  }
  values.resize(kept);
}

// Each example's positions count from 0.
std::vector<int32_t> lengths_from_positions(const Row& row, const Cell& cell) {
  std::vector<int32_t> positions = integers_of(cell);
  remove_padding(row, positions);
  std::vector<int32_t> lengths;
  for (const int32_t position : positions) {
    if (position == 0 || lengths.empty()) lengths.push_back(0);
    if (position != lengths.back()++) cell.is_used = false;  // the model will count for itself
  }
  return lengths;
}

}  // namespace

Names names_or(const std::string& chosen, Names usual) {
  return chosen.empty() ? std::move(usual) : Names{chosen};
}

const Cell& require(const Row& row, const Names& names, std::string_view option) {
  if (const Cell* cell = row.filled(names)) {
    cell->is_used = true;
    return *cell;
  }
  for (const std::string& name : names) {
    if (const Cell* cell = row.find(name)) refuse("`{}` is null or empty", cell->name);
  }
  refuse("it has no column {}; its columns are {}; name the right one with {}", alternatives(names),
         row.column_names(), option);
}

const std::string& text_of(const Cell& cell) {
  if (!cell.is_string() && cell.kind != Cell::Kind::Number) {
    refuse("`{}` must be text but is {}", cell.name, cell.kind_name());
  }
  cell.is_used = true;
  return cell.text;
}

std::string optional_text(const Row& row, const Names& names) {
  const Cell* cell = row.filled(names);
  return cell != nullptr ? text_of(*cell) : "";
}

std::optional<double> number_in(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::optional<bool> truth_in(std::string_view text) {
  if (number_in(text) == 1.0 || lower_case(trim(text)) == "true") return true;
  if (number_in(text) == 0.0 || lower_case(trim(text)) == "false") return false;
  return std::nullopt;
}

bool is_list(const Cell& cell) {
  const std::string_view text = trim(cell.text);
  return cell.kind == Cell::Kind::List ||
         (cell.is_string() && text.starts_with('[') && text.ends_with(']'));
}

std::vector<Cell> items_of(const Cell& cell) {
  cell.is_used = true;
  if (cell.kind == Cell::Kind::List) return json_elements(cell.text);
  if (is_list(cell)) return printed_items(cell.text, /*has_brackets=*/true);
  std::vector<Cell> items;
  for_each_word(cell, [&](std::string_view word) {
    items.push_back({.kind = Cell::Kind::Untyped, .text = std::string(word)});
  });
  return items;
}

std::vector<int32_t> integers_of(const Cell& cell) {
  if (!is_list(cell)) {
    refuse("`{}` must be a list of integers but is {}", cell.name, cell.kind_name());
  }
  std::vector<int32_t> integers;
  for_each_word(cell, [&](std::string_view word) {
    const std::optional<double> number = number_in(word);
    if (!number || *number != std::floor(*number) ||
        std::abs(*number) > std::numeric_limits<int32_t>::max()) {
      refuse("`{}` must hold 32-bit integers but has {}", cell.name, excerpt(word));
    }
    integers.push_back(static_cast<int32_t>(*number));
  });
  return integers;
}

std::vector<bool> mask_of(const Cell& cell) {
  std::vector<bool> mask;
  for_each_word(cell, [&](std::string_view word) {
    const std::optional<bool> on = truth_in(word);
    if (!on) refuse("`{}` must hold 0 or 1 but has {}", cell.name, excerpt(word));
    mask.push_back(*on);
  });
  return mask;
}

void apply_mask(const Cell& mask, std::vector<int32_t>& labels) {
  const std::vector<bool> keep = mask_of(mask);
  check_count(mask, keep.size(), labels.size());
  for (size_t i = 0; i < labels.size(); ++i) {
    if (!keep[i]) labels[i] = kIgnoredLabel;
  }
}

const Cell* tokenized_input(const Row& row, const Settings& settings) {
  const std::string& chosen = settings.dataset_text_field;
  if (!chosen.empty() && chosen != "input_ids" && row.find(chosen) != nullptr) return nullptr;
  return row.filled({"input_ids"});
}

Tokenized read_tokenized(const Row& row, const Settings& settings, std::vector<int32_t> labels) {
  Tokenized whole{integers_of(require(row, {"input_ids"}, "dataset_text_field")),
                  std::move(labels)};
  if (!whole.labels.empty()) {
    check_count({.name = "labels"}, whole.labels.size(), whole.ids.size());
    if (!settings.label_mask_field.empty()) {
      apply_mask(require(row, {settings.label_mask_field}, "label_mask_field"), whole.labels);
    }
  }
  remove_padding(row, whole.ids);
  remove_padding(row, whole.labels);
  if (whole.ids.empty()) refuse("`input_ids` has no tokens");
  return whole;
}

std::vector<int32_t> packed_lengths(const Row& row, int64_t tokens) {
  std::vector<int32_t> lengths = {static_cast<int32_t>(tokens)};
  // The second wins, where a row has both.
  for (const std::string_view name : {"position_ids", "seq_lengths"}) {
    const Cell* cell = row.find(name);
    if (cell == nullptr || cell->is_empty()) continue;
    lengths = name == "seq_lengths" ? integers_of(*cell) : lengths_from_positions(row, *cell);
    if (std::reduce(lengths.begin(), lengths.end(), int64_t{0}) != tokens ||
        std::ranges::min(lengths) < 1) {
      refuse("`{}` does not divide the row's {} tokens into examples", cell->name, tokens);
    }
  }
  return lengths;
}

// Lower case marks repeats, and is no residue of its own.
std::string tidy_residues(std::string_view sequence) {
  if (const std::string_view bare = trim(sequence); bare.size() > 1 && bare.back() == '*') {
    sequence = bare.substr(0, bare.size() - 1);
  }
  std::string tidy(sequence);
  bool is_in_token = false;  // such as <mask>
  for (char& c : tidy) {
    is_in_token = c == '<' || (is_in_token && c != '>');
    if (!is_in_token && c >= 'a' && c <= 'z') c += 'A' - 'a';
  }
  return tidy;
}

}  // namespace shardtune::data
