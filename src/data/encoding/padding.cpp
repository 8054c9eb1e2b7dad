#include "data/encoding/padding.h"

#include <algorithm>

#include "core/json.h"
#include "data/encoding/columns.h"
#include "data/readers/json.h"

namespace shardtune::data {
namespace {

constexpr Omission::Kind kOuterSpaces = {
    "text with a space at both ends",
    "It is used as it is written; clean_text: true removes them where each end has just one"};
constexpr Omission::Kind kKeptSpace = {
    "an answer that only padding parted from its prompt",
    "It now starts with a space; trim both first if they are meant to touch"};

bool has_outer_spaces(std::string_view text) {
  return text.size() > 1 && text.front() == ' ' && text.back() == ' ';
}

// More white space than that may be indentation, or a break that is meant.
bool is_padded(std::string_view text) {
  return has_outer_spaces(text) && text.size() > 2 && !is_space(text[1]) &&
         !is_space(text[text.size() - 2]);
}

// Empty unless the cell is JSON in which a string starts with a space, which spares most a parse.
std::vector<Cell> possible_turns(const Cell& cell) {
  if (!contains(cell.text, "\" ") || !is_json_container(cell.text)) return {};
  if (is_list(cell)) return json_elements(cell.text);
  return {cell};
}

// A part of a content or an argument of a call may need its spaces, so only a whole one counts.
const Cell* whole_content(const Row& turn) {
  return turn.filled({"role", "from"}) != nullptr ? turn.filled({"content", "value"}) : nullptr;
}

Row members_of(const Cell& item) {
  return {.cells = item.kind == Cell::Kind::Object ? json_members(item.text) : std::vector<Cell>()};
}

std::string without_padding(std::string_view text) {
  return std::string(text.substr(1, text.size() - 2));
}

// Whether it had any.
bool remove_from_turn(Cell& item) {
  const Row turn = members_of(item);
  const Cell* content = whole_content(turn);
  if (content == nullptr || !is_padded(content->text)) return false;
  std::vector<std::string> members;
  for (const Cell& cell : turn.cells) {
    members.push_back(Json(cell.name).dump() + ":" +
                      (&cell == content ? Json(without_padding(cell.text)).dump() : json_of(cell)));
  }
  item.text = "{" + join(members, ",") + "}";
  return true;
}

}  // namespace

void remove_padding(Cell& cell) {
  cell.was_padded = is_padded(cell.text);
  if (cell.was_padded) cell.text = without_padding(cell.text);

  bool has_changed = false;
  std::vector<std::string> turns;
  for (Cell& item : possible_turns(cell)) {
    has_changed |= remove_from_turn(item);
    turns.push_back(json_of(item));
  }
  if (has_changed) cell.text = is_list(cell) ? "[" + join(turns, ",") + "]" : turns.front();
}

void note_outer_spaces(const Cell& cell, Encoded& result) {
  const auto is_spaced_turn = [](const Cell& item) {
    const Row turn = members_of(item);
    const Cell* content = whole_content(turn);
    return content != nullptr && has_outer_spaces(content->text);
  };
  if (has_outer_spaces(cell.text) || std::ranges::any_of(possible_turns(cell), is_spaced_turn))
    result.omissions.push_back({&kOuterSpaces, cell.name});
}

std::string answer_after(std::string_view prompt, const Cell& question, const Cell& answer,
                         Encoded& result) {
  const std::string& text = text_of(answer);
  const bool would_touch =
      !prompt.empty() && !text.empty() && !is_space(prompt.back()) && !is_space(text.front());
  if (!would_touch || !(question.was_padded || answer.was_padded)) return text;
  result.omissions.push_back({&kKeptSpace, answer.name});
  return " " + text;
}

}  // namespace shardtune::data
