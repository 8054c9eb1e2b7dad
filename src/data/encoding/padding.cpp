#include "data/encoding/padding.h"

#include "data/encoding/columns.h"

namespace shardtune::data {
namespace {

constexpr Omission::Kind kOuterSpaces = {
    "text with a space at both ends",
    "It is used as it is written; clean_text: true removes them where each end has just one"};
constexpr Omission::Kind kKeptSpace = {
    "text that only padding parted from its prompt or prefix",
    "It now starts with a space; trim both first if they are meant to touch"};

bool has_outer_spaces(std::string_view text) {
  return text.size() > 1 && text.front() == ' ' && text.back() == ' ';
}

// Returns whether there was any. More white space may be indentation, or a break that is meant.
bool cut_padding(std::string& text) {
  if (!has_outer_spaces(text) || is_space(text[1]) || is_space(text[text.size() - 2])) return false;
  text = text.substr(1, text.size() - 2);
  return true;
}

}  // namespace

void remove_padding(Cell& cell) {
  cell.loses_padding = true;
  cell.was_padded = cut_padding(cell.text);
}

std::string text_within(const Cell& column, std::string text) {
  if (column.loses_padding) cut_padding(text);
  if (has_outer_spaces(text)) column.holds_spaced_text = true;
  return text;
}

void note_outer_spaces(const Cell& cell, Encoded& result) {
  if (has_outer_spaces(cell.text) || cell.holds_spaced_text)
    result.omissions.push_back({&kOuterSpaces, cell.name});
}

std::string text_kept_apart(const Prompt& prompt, const Cell& answer, Encoded& result) {
  const std::string& text = text_of(answer);
  const bool would_touch = !prompt.text.empty() && !is_space(prompt.text.back()) && !text.empty() &&
                           !is_space(text.front());
  if (!would_touch || !(prompt.was_padded || answer.was_padded)) return text;
  result.omissions.push_back({&kKeptSpace, answer.name});
  return " " + text;
}

std::string side_starting_alike(const Cell& side, const Cell& other) {
  return (side.was_padded && other.text.starts_with(' ') ? " " : "") + text_of(side);
}

}  // namespace shardtune::data
