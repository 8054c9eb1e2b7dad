#include <utility>

#include "core/error.h"
#include "data/readers/formats.h"
#include "data/readers/json.h"

namespace shardtune::data {
namespace {

// Only finds where rows begin and end; parsing them is left to the worker threads.
class JsonReader final : public RowReader {
 public:
  explicit JsonReader(TextInput input)
      : input_(std::move(input)), origin_(std::make_shared<Origin>(Origin{input_.name()})) {
    input_.skip_space();
    in_array_ = input_.peek().starts_with('[');
    if (in_array_) input_.skip(1);
    by_lines_ = !in_array_ && !first_object_spans_lines();
  }

  bool next(Row& row) override {
    row.origin = origin_;
    if (by_lines_) return next_line(row);
    input_.skip_space();
    if (in_array_) pass_punctuation();
    if (input_.peek().empty()) return false;
    row.line = input_.line();
    row.json = take_value();
    previous_line_ = row.line;
    return true;
  }

 private:
  // A broken first line is followed by another object; an indented object by its own members.
  bool first_object_spans_lines() {
    const std::string_view text = input_.peek(kMiB);
    const size_t line_end = text.find('\n');
    if (!text.starts_with('{') || line_end == std::string_view::npos) return false;
    const std::string_view rest = text.substr(line_end, kKiB);
    return json_value_end(text) > line_end &&
           (trim(rest).starts_with('"') || rest.starts_with("\n ") || rest.starts_with("\n\t"));
  }

  bool next_line(Row& row) {
    while (true) {
      const auto line = input_.read_line();
      if (!line) return false;
      if (trim(line->text).empty()) continue;
      row.line = line->number;
      if (std::cmp_greater(line->text.size(), kMaxRowBytes)) {
        row.fault = too_long_message();
      } else {
        row.json = trim(line->text);
      }
      return true;
    }
  }

  // Moves to the array's next row, or to the end of the file.
  void pass_punctuation() {
    const bool comma = previous_line_ > 0 && input_.peek().starts_with(',');
    if (comma) input_.skip(1);
    input_.skip_space();
    if (input_.peek().empty()) refuse_at(input_.line(), "the file ends inside its JSON array");
    if (input_.peek().starts_with(']')) {
      input_.skip(1);
      input_.skip_space();
      in_array_ = false;
      if (input_.peek().empty()) return;
      refuse_at(input_.line(), "text follows the JSON array; use one array, or an object a line");
    }
    if (previous_line_ > 0 && !comma) {
      refuse_at(input_.line(), fmt::format("broken JSON: expected a comma after the row of line {}",
                                           previous_line_));
    }
  }

  std::string take_value() {
    for (size_t seen = 0;;) {
      const std::string_view text = input_.peek(seen + seen / 2 + 1);
      const size_t end = json_value_end(text);
      if (std::cmp_greater(std::min(end, text.size()), kMaxRowBytes)) {
        refuse_at(input_.line(), too_long_message() + ", or a bracket is not closed");
      }
      if (end != std::string_view::npos) {
        input_.skip(end);
        return std::string(text.substr(0, end));
      }
      if (text.size() == seen) {
        refuse_at(input_.line(), "broken JSON: this row is not closed when the file ends");
      }
      seen = text.size();
    }
  }

  [[noreturn]] void refuse_at(int64_t line, std::string_view cause) const {
    refuse("{}, line {}: {}", input_.name(), line, cause);
  }

  TextInput input_;
  std::shared_ptr<const Origin> origin_;
  bool in_array_ = false;
  bool by_lines_ = false;
  int64_t previous_line_ = 0;
};

}  // namespace

std::unique_ptr<RowReader> read_json(TextInput input) {
  return std::make_unique<JsonReader>(std::move(input));
}

}  // namespace shardtune::data
