#pragma once
// A row of any file format: named cells, and where it came from.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/math.h"
#include "core/text.h"
#include "core/utf8.h"

namespace shardtune::data {

inline constexpr int64_t kMaxRowBytes = 16 * kMiB;
inline constexpr int kMaxNesting = 64;
inline constexpr std::string_view kNotUtf8 =
    "its bytes are not valid UTF-8; save the file as UTF-8, or set `encoding`, such as to cp1251";

struct Cell {
  // Tables have no types: an Untyped cell is text that may also be read as a number or a list.
  enum class Kind : uint8_t { Null, Text, Untyped, Number, Bool, List, Object };

  std::string name;
  Kind kind = Kind::Null;
  std::string text;  // a string's characters; for other kinds, JSON as it was written
  // Its list or object was written with NaN or an infinity, which is read as null.
  mutable bool held_nan = false;
  // Set by whatever takes the value, so that a column which nothing took can be named.
  mutable bool is_used = false;
  // Of spaces at both ends; see data/encoding/padding.h.
  bool loses_padding = false;              // clean_text applies to it
  bool was_padded = false;                 // and took them from `text`
  mutable bool holds_spaced_text = false;  // a text within it, such as a turn's, has kept them

  bool is_string() const { return kind == Kind::Text || kind == Kind::Untyped; }
  // Typed files give every row every key, and fill the gaps in one of these ways.
  bool is_empty() const {
    return kind == Kind::Null || text.empty() || text == "[]" || text == "{}" || text == "null";
  }
  // "a list", "null" and so on.
  std::string_view kind_name() const;
};

// What the rows of one file share.
struct Origin {
  std::string file;
  std::string_view unit = "line";
  bool decimal_comma = false;
  bool is_fasta = false;
  bool is_clip = false;  // Its one row has no cell.
};

// A stretch of a plain-text file.
struct Passage {
  bool present = false;
  bool last = false;
  size_t context_bytes = 0;  // this much of the text repeats the end of the passage before
};

struct Row {
  std::shared_ptr<const Origin> origin;
  int64_t line = 0;
  std::vector<Cell> cells;
  std::string json;   // an object still to be parsed, which finish() does on any thread
  std::string fault;  // why the reader could not make a row of it
  Passage passage;

  // Fills `cells`. Refuses a broken row; the caller adds its place.
  void finish();

  // The cell of that name, or else of that name in another case or spacing. Refuses two.
  const Cell* find(std::string_view name) const;
  // The first of `names` whose cell is not null.
  const Cell* filled(const std::vector<std::string>& names) const;

  std::string place() const;
  std::string column_names() const;
  int64_t bytes() const;
};

// Gives the rows of one file in order. Refuses a file that cannot be read on past a fault.
class RowReader {
 public:
  RowReader() = default;
  RowReader(const RowReader&) = delete;
  RowReader& operator=(const RowReader&) = delete;
  virtual ~RowReader() = default;

  // Fills a new Row. False at the end.
  virtual bool next(Row& row) = 0;
};

// Without white space, no-break spaces and byte-order marks at either end.
std::string_view trim(std::string_view text);
// " File Name" becomes "file_name".
std::string column_key(std::string_view name);
// Whether that of one of `names` is `key`.
bool has_column_key(const std::vector<std::string>& names, std::string_view key);
// The start of a value, in quotes, for a message.
std::string excerpt(std::string_view text);

constexpr bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

}  // namespace shardtune::data
