#pragma once
// A file's text as a stream of UTF-8 with \n line ends, however it was saved: gzipped or not, with
// or without a byte-order mark, as UTF-8, UTF-16, UTF-32, Windows-1252 or a named encoding, with
// CRLF or CR.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/files.h"

namespace shardtune::data {

// Each call gives the next bytes, and none at the end.
using ByteSource = std::function<std::string()>;
// Unpacks gzip. Refuses a file that is unreadable, damaged or cut short.
ByteSource file_bytes(const Path& path);
ByteSource memory_bytes(std::string bytes);

// Receives what the user should know of a file that could still be read.
using Warn = std::function<void(const std::string&)>;

struct Line {
  std::string_view text;
  int64_t number = 0;
};

class TextInput {
 public:
  // `encoding` is a name that iconv knows, or empty. A byte-order mark overrules it.
  TextInput(std::string name, ByteSource source, Warn warn, const std::string& encoding = "");

  const std::string& name() const { return name_; }
  // The line of the first unread byte, from 1.
  int64_t line() const { return line_; }
  void warn(std::string_view message) const;

  // Unread text: at least `bytes` of it, unless the file ends first. Valid until the next peek.
  // Bytes that are not valid UTF-8 pass through, to be refused with their row.
  std::string_view peek(size_t bytes = 1);
  void skip(size_t bytes);
  void skip_space();

  // The next line without its end. One over the row limit comes back cut just past that limit.
  std::optional<Line> read_line();
  // Discards the rest of such a line. The next read_line does so too.
  void finish_line();

 private:
  void read_more();
  void choose_encoding_at_start();
  void check_eight_bit_text();
  void convert_from(const std::string& encoding);
  std::string take_converted();
  void append(std::string_view text);
  [[noreturn]] void refuse_here(std::string_view cause) const;

  std::string name_;
  ByteSource source_;
  Warn warn_;
  bool named_;       // the encoding was given, so nothing is guessed
  std::string raw_;  // read, and not yet converted
  std::shared_ptr<void> converter_;
  std::string encoding_;  // empty while the text has been ASCII
  std::string text_;
  size_t start_ = 0;
  int64_t line_ = 1;
  bool started_ = false;
  bool ended_ = false;
  bool after_return_ = false;
  bool inside_long_line_ = false;
};

std::string too_long_message();

}  // namespace shardtune::data
