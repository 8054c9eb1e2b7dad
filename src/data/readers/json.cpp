#include "data/readers/json.h"

#include <simdjson.h>

#include "core/error.h"
#include "core/json.h"
#include "core/text.h"

namespace shardtune::data {
namespace {

// A line break also ends a string, so that a lost quote spoils one row and not all that follow.
size_t string_end(std::string_view text, size_t start) {
  for (size_t at = start + 1; at < text.size(); ++at) {
    if (text[at] == '"' || text[at] == '\n') return at + 1;
    if (text[at] == '\\') ++at;
  }
  return kNowhere;
}

bool ends_scalar(char c) { return is_space(c) || c == ',' || c == ':' || c == ']' || c == '}'; }

std::string cause_of(simdjson::error_code error) {
  switch (error) {
    case simdjson::DEPTH_ERROR:
      return fmt::format("it nests deeper than the limit of {} levels", kMaxNesting);
    case simdjson::UTF8_ERROR:
      return std::string(kNotUtf8);
    case simdjson::UNCLOSED_STRING:
      return "broken JSON: a string is not closed";
    case simdjson::UNESCAPED_CHARS:
      return "broken JSON: a string is not closed, or holds a raw tab or line break";
    case simdjson::STRING_ERROR:
      return "broken JSON: a string holds a bad \\ escape or half of a surrogate pair";
    case simdjson::NUMBER_ERROR:
      return "broken JSON: a number is malformed";
    default:
      return "broken JSON: a comma, quote or bracket is missing or out of place";
  }
}

// Parses a list or an object, and walks its text beside the tree to keep values as written.
class Container {
 public:
  explicit Container(std::string_view text) : rest_(text) {
    thread_local simdjson::dom::parser parser;
    constexpr size_t kUsualBytes = 1 << 20;
    // Depth is fixed when memory is set aside, and one huge row should not keep its memory.
    if (parser.max_depth() != kMaxNesting + 1 || parser.capacity() > kUsualBytes) {
      parser = simdjson::dom::parser();
      if (parser.allocate(0, kMaxNesting + 1) != simdjson::SUCCESS) throw std::bad_alloc();
    }
    if (parser.parse(text.data(), text.size()).get(root_) != simdjson::SUCCESS) {
      is_strict_ = false;
      const std::string repaired = to_strict_json(text, LongIntegers::Quote);
      const simdjson::error_code error = parser.parse(repaired).get(root_);
      if (error != simdjson::SUCCESS) refuse("{}", cause_of(error));
    }
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_of("[{") + 1));
  }

  const simdjson::dom::element& root() const { return root_; }

  std::string_view next_text() {
    while (ends_scalar(rest_.front())) rest_.remove_prefix(1);
    const std::string_view text = rest_.substr(0, json_value_end(rest_));
    rest_.remove_prefix(text.size());
    return text;
  }

  Cell next_cell(std::string_view name, const simdjson::dom::element& value) {
    using Kind = Cell::Kind;
    const std::string_view text = next_text();
    const auto cell = [&](Kind kind, std::string_view contents) {
      return Cell{std::string(name), kind, std::string(contents)};
    };
    if (value.is_string()) return cell(Kind::Text, value.get_string().value_unsafe());
    if (value.is_null()) return cell(Kind::Null, "");
    if (value.is_bool()) return cell(Kind::Bool, text);
    if (value.is_number()) return cell(Kind::Number, text);
    Cell nested = cell(value.is_array() ? Kind::List : Kind::Object, text);
    if (!is_strict_) nested.text = to_strict_json(text);
    nested.held_nan = !is_strict_ && nested.text != text;
    return nested;
  }

 private:
  bool is_strict_ = true;
  std::string_view rest_;
  simdjson::dom::element root_;
};

}  // namespace

std::vector<Cell> json_members(std::string_view object) {
  if (!trim(object).starts_with('{')) {
    refuse("expected a JSON object, {{\"name\": value, ...}}, but found {}", excerpt(object));
  }
  Container container(object);
  const simdjson::dom::object members = container.root().get_object().value_unsafe();
  std::vector<Cell> cells;
  for (const auto [name, value] : members) {
    container.next_text();
    cells.push_back(container.next_cell(name, value));
  }
  return cells;
}

std::vector<Cell> json_elements(std::string_view list) {
  if (!trim(list).starts_with('[')) refuse("expected a JSON list but found {}", excerpt(list));
  Container container(list);
  const simdjson::dom::array elements = container.root().get_array().value_unsafe();
  std::vector<Cell> cells;
  cells.reserve(elements.size());
  for (const simdjson::dom::element value : elements) {
    cells.push_back(container.next_cell("", value));
  }
  return cells;
}

std::string json_of(const Cell& cell) {
  if (cell.kind == Cell::Kind::Null) return "null";
  return cell.is_string() ? Json(cell.text).dump() : cell.text;
}

size_t json_value_end(std::string_view text) {
  if (text.empty()) return kNowhere;
  if (text[0] == '"') return string_end(text, 0);
  if (text[0] != '{' && text[0] != '[') {
    for (size_t at = 1; at < text.size(); ++at) {
      if (ends_scalar(text[at])) return at;
    }
    return kNowhere;
  }
  int64_t depth = 0;
  for (size_t at = 0; at < text.size();) {
    const char c = text[at];
    at = c == '"' ? string_end(text, at) : at + 1;
    if (c == '{' || c == '[') ++depth;
    if ((c == '}' || c == ']') && --depth == 0) return at;
  }
  return kNowhere;
}

}  // namespace shardtune::data
