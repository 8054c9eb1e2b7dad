#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "data/readers/formats.h"

namespace shardtune::data {
namespace {

constexpr size_t kMaxFields = 100'000;
constexpr int kMaxTitleLines = 20;
constexpr std::string_view kSeparators = ",;\t|";

struct Dialect {
  char separator = ',';
  bool padded = false;  // a space follows each separator
};

struct Record {
  std::vector<Cell> fields;
  size_t bytes = 0;  // with the line end
  std::string_view fault;
  bool reached_end = false;  // more text could change it

  bool is_blank() const {
    return fault.empty() && std::all_of(fields.begin(), fields.end(),
                                        [](const Cell& field) { return trim(field.text).empty(); });
  }
};

// Splits the record at the start of a text, by RFC 4180.
class RecordParser {
 public:
  RecordParser(std::string_view text, Dialect dialect) : text_(text), dialect_(dialect) {}

  Record parse() && {
    while (true) {
      const bool quoted = at_ < text_.size() && text_[at_] == '"';
      if (!quoted || !read_quoted()) read_plain();
      if (record_.fields.size() > kMaxFields) record_.fault = "it has over 100,000 fields";
      if (!record_.fault.empty() || at_ == text_.size() || text_[at_] == '\n') break;
      ++at_;
      if (dialect_.padded && at_ < text_.size() && text_[at_] == ' ') ++at_;
    }
    record_.reached_end = at_ == text_.size();
    record_.bytes = std::min(at_ + 1, text_.size());
    return std::move(record_);
  }

 private:
  bool ends_field(size_t at) const {
    return at == text_.size() || text_[at] == dialect_.separator || text_[at] == '\n';
  }

  void read_plain() {
    const size_t start = at_;
    while (!ends_field(at_)) ++at_;
    record_.fields.push_back({.kind = at_ == start ? Cell::Kind::Null : Cell::Kind::Untyped,
                              .text = std::string(text_.substr(start, at_ - start))});
  }

  // False if the quote turns out to be an ordinary character.
  bool read_quoted() {
    std::string value;
    size_t at = at_ + 1;
    while (true) {
      const size_t quote = text_.find('"', at);
      if (quote == kNowhere) {
        record_.fault = "a quote opens a field and is never closed";
        at_ = text_.size();
        return true;
      }
      value += text_.substr(at, quote - at);
      at = quote + 1;
      if (at == text_.size() || text_[at] != '"') break;
      value += text_[at++];
    }
    while (at < text_.size() && text_[at] == ' ') ++at;
    if (!ends_field(at)) {
      // Tab-separated files are often written with no quoting at all.
      if (dialect_.separator == '\t' && value.find_first_of("\t\n") == kNowhere) return false;
      record_.fault = "a quoted field is not closed, or holds a quote that is not doubled (\"\")";
    }
    at_ = at;
    record_.fields.push_back({.kind = Cell::Kind::Untyped, .text = std::move(value)});
    return true;
  }

  std::string_view text_;
  Dialect dialect_;
  size_t at_ = 0;
  Record record_;
};

struct Header {
  Dialect dialect;
  size_t offset = 0;
  size_t known_columns = 0;
  size_t columns = 0;
};

// Reads `line` as a header, with the separator that suits it best.
Header header_of(std::string_view line, const std::vector<std::string>& columns, char usual) {
  Header best{.dialect = {usual}};
  for (const char separator : usual + std::string(kSeparators)) {
    const size_t first = line.find(separator);
    const Dialect dialect{separator, first != kNowhere && line.substr(first + 1).starts_with(' ')};
    const Record record = RecordParser(line, dialect).parse();
    Header header{.dialect = dialect, .columns = record.fields.size()};
    for (const Cell& field : record.fields) {
      if (has_column_key(columns, column_key(field.text))) ++header.known_columns;
    }
    if (std::pair(header.known_columns, header.columns) >
        std::pair(best.known_columns, best.columns)) {
      best = header;
    }
  }
  return best;
}

// The line near the top that names the most known columns; failing that, the first.
Header find_header(std::string_view text, const std::vector<std::string>& columns, char usual) {
  Header best{.dialect = {usual}};
  size_t offset = 0;
  for (int lines = 0; lines <= kMaxTitleLines && offset < text.size(); ++lines) {
    const std::string_view line = text.substr(offset, text.find('\n', offset) - offset);
    if (!trim(line).empty()) {
      const Header header = header_of(line, columns, usual);
      if (best.columns == 0 || header.known_columns > best.known_columns) {
        best = header;
        best.offset = offset;
      }
      // Past an open quote, a line may be the inside of a cell.
      if (best.known_columns > 0 && std::count(line.begin(), line.end(), '"') % 2 == 1) break;
    }
    offset += line.size() + 1;
  }
  return best;
}

// Whether a first line that names no known column is a row like those below it: one of its fields
// is a number or a sentence, or comes again in its column, as a class's name does.
bool looks_like_data(std::string_view text, Dialect dialect) {
  constexpr size_t kLongestName = 40;
  constexpr int kRowsCompared = 50;
  const Record first = RecordParser(text, dialect).parse();
  for (const Cell& field : first.fields) {
    const std::string_view name = trim(field.text);
    if (name.empty()) continue;
    if (name.size() > kLongestName || std::ranges::count(name, ' ') >= 3 ||
        name.find_first_not_of("+-.0123456789") == kNowhere) {
      return true;
    }
  }
  text.remove_prefix(first.bytes);
  for (int rows = 0; rows < kRowsCompared && !text.empty(); ++rows) {
    const Record row = RecordParser(text, dialect).parse();
    for (size_t i = 0; i < std::min(row.fields.size(), first.fields.size()); ++i) {
      if (!row.fields[i].text.empty() && row.fields[i].text == first.fields[i].text) return true;
    }
    text.remove_prefix(row.bytes);
  }
  return false;
}

class CsvReader final : public RowReader {
 public:
  CsvReader(TextInput input, const std::vector<std::string>& columns, char separator)
      : input_(std::move(input)) {
    const std::string_view top = input_.peek(kMiB).substr(0, kMiB);
    const Header header = find_header(top, columns, separator);
    const std::string_view title = trim(top.substr(0, header.offset));
    const bool lacks_header = header.known_columns == 0 && !columns.empty() &&
                              looks_like_data(top.substr(header.offset), header.dialect);
    input_.skip(header.offset);
    if (!title.empty() && !title.starts_with("sep=")) {
      input_.warn(fmt::format("the header is on line {}; what is above it was not read as data",
                              input_.line()));
    }
    dialect_ = header.dialect;
    if (dialect_.padded) {
      input_.warn(
          "a space follows the header's separator, so one is dropped after each in the rows too; "
          "put a text that starts with a space in double quotes");
    }
    origin_ = std::make_shared<Origin>(
        Origin{.file = input_.name(), .decimal_comma = dialect_.separator == ';'});

    const int64_t line = input_.line();
    const Record record = take_record();
    if (!record.fault.empty()) refuse("{}, line {}: {}", input_.name(), line, record.fault);
    for (const Cell& field : record.fields) names_.emplace_back(trim(field.text));
    while (!names_.empty() && names_.back().empty()) names_.pop_back();
    if (lacks_header) {
      refuse(
          "{}: it seems to have no header, since line {} reads like a row ({}); add a first line "
          "that names the columns, such as text and label. If that line is the header, name its "
          "columns with dataset_text_field and the like",
          input_.name(), line, excerpt(join(names_)));
    }
  }

  bool next(Row& row) override {
    while (!input_.peek().empty()) {
      row.line = input_.line();
      Record record = take_record();
      if (record.is_blank()) continue;
      if (record.fault.empty()) note_total(record, row.line);
      row.origin = origin_;
      row.cells = std::move(record.fields);
      row.fault = record.fault.empty() ? name_cells(row.cells) : std::string(record.fault);
      return true;
    }
    if (total_line_ != 0) {
      input_.warn(fmt::format("the last row, line {}, looks like a total but was read as data",
                              std::exchange(total_line_, 0)));
    }
    return false;
  }

 private:
  void note_total(const Record& record, int64_t line) {
    const std::string key = column_key(std::string_view(record.fields.front().text).substr(0, 16));
    total_line_ = key == "total" || key == "grand_total" || key == "sum" ? line : 0;
  }

  // After bad quoting only one line is consumed, so that the rows it swallowed are still read.
  Record take_record() {
    Record record;
    std::string_view text;
    do {
      const size_t seen = text.size();
      text = input_.peek(seen + seen / 2 + 1);
      if (text.size() == seen) break;
      record = RecordParser(text, dialect_).parse();
    } while (record.reached_end && std::cmp_less_equal(text.size(), kMaxRowBytes));

    if (std::cmp_greater(record.bytes, kMaxRowBytes)) {
      // To read on from inside a cell would make a row of each of its lines.
      if (text.substr(0, record.bytes - 1).find('\n') != kNowhere) {
        refuse("{}, line {}: {}. If no cell there is so long, a quote is never closed",
               input_.name(), input_.line(), too_long_message());
      }
      static const std::string kTooLong = too_long_message();
      record.fault = kTooLong;
    }
    if (record.fault.empty()) {
      input_.skip(record.bytes);
    } else {
      input_.read_line();
      input_.finish_line();
    }
    return record;
  }

  // Returns the fault, if the fields do not fit the header.
  std::string name_cells(std::vector<Cell>& cells) const {
    while (cells.size() > names_.size() && trim(cells.back().text).empty()) cells.pop_back();
    if (cells.size() != names_.size()) {
      return fmt::format(
          "it has {} fields but the header has {}; put text that holds {} or a line break in "
          "double quotes",
          cells.size(), names_.size(),
          dialect_.separator == '\t' ? "a tab" : fmt::format("'{}'", dialect_.separator));
    }
    bool repeats_header = names_.size() > 1;
    for (size_t i = 0; i < cells.size(); ++i) {
      cells[i].name = names_[i];
      repeats_header = repeats_header && trim(cells[i].text) == names_[i];
    }
    return repeats_header ? "it repeats the header; remove it" : "";
  }

  TextInput input_;
  Dialect dialect_;
  std::shared_ptr<const Origin> origin_;
  std::vector<std::string> names_;
  int64_t total_line_ = 0;
};

}  // namespace

std::unique_ptr<RowReader> read_csv(TextInput input, const std::vector<std::string>& columns,
                                    char separator) {
  return std::make_unique<CsvReader>(std::move(input), columns, separator);
}

bool starts_with_header(TextInput& input, const std::vector<std::string>& columns) {
  const std::string_view top = input.peek(kKiB).substr(0, kKiB);
  const Header header = header_of(top.substr(0, top.find('\n')), columns, '\t');
  // Prose has commas too, but a space follows them.
  return header.known_columns > 0 && header.columns > 1 && !header.dialect.padded;
}

}  // namespace shardtune::data
