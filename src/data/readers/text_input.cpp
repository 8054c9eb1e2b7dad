#include "data/readers/text_input.h"

#include <iconv.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "core/utf8.h"
#include "data/readers/row.h"

namespace shardtune::data {
namespace {

using namespace std::string_view_literals;

constexpr size_t kBlockBytes = 1 << 20;
constexpr const char* kWestern = "WINDOWS-1252";

struct Mark {
  std::string_view bytes;
  const char* encoding;
};
constexpr std::array<Mark, 5> kMarks = {{{"\xef\xbb\xbf"sv, "UTF-8"},
                                         {"\xff\xfe\0\0"sv, "UTF-32LE"},
                                         {"\0\0\xfe\xff"sv, "UTF-32BE"},
                                         {"\xff\xfe"sv, "UTF-16LE"},
                                         {"\xfe\xff"sv, "UTF-16BE"}}};

bool is_high(char c) { return static_cast<uint8_t>(c) >= 0x80; }

// The runs of bytes over 127 in a text, by what they could be.
struct HighRuns {
  int64_t utf8 = 0;
  int64_t western = 0;  // Western languages have an accent or two together
  int64_t other = 0;    // other alphabets make whole words of high bytes
};

HighRuns high_runs_of(std::string_view text) {
  constexpr std::string_view kUnlikely = "\x81\x8d\x8f\x90\x9d\xff";
  HighRuns runs;
  for (const auto* at = text.begin(); (at = std::find_if(at, text.end(), is_high)) != text.end();) {
    const std::string_view run(at, std::find_if_not(at, text.end(), is_high));
    at = run.end();
    if (is_utf8(run)) {
      ++runs.utf8;
    } else if (at != text.end()) {  // else the block's end may have split a character
      const bool likely = run.size() <= 3 && run.find_first_of(kUnlikely) == std::string::npos;
      ++(likely ? runs.western : runs.other);
    }
  }
  return runs;
}

}  // namespace

ByteSource file_bytes(const Path& path) {
  const std::shared_ptr<gzFile_s> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) refuse("{}: cannot read it: {}", path.string(), std::strerror(errno));
  return [file, path] {
    std::string block(kBlockBytes, '\0');
    const int got = gzread(file.get(), block.data(), kBlockBytes);
    int status = Z_OK;
    gzerror(file.get(), &status);
    if (status == Z_ERRNO) refuse("{}: cannot read it: {}", path.string(), std::strerror(errno));
    if (status != Z_OK) refuse("{}: the gzip data is damaged or cut short", path.string());
    block.resize(got);
    return block;
  };
}

ByteSource memory_bytes(std::string bytes) {
  return [bytes = std::move(bytes)]() mutable { return std::exchange(bytes, {}); };
}

std::string too_long_message() {
  return fmt::format("the row is over the limit of {}", format_bytes(kMaxRowBytes));
}

TextInput::TextInput(std::string name, ByteSource source, Warn warn, const std::string& encoding)
    : name_(std::move(name)),
      source_(std::move(source)),
      warn_(std::move(warn)),
      named_(!encoding.empty()) {
  if (named_) convert_from(upper_case(encoding));
}

void TextInput::warn(std::string_view message) const {
  if (warn_) warn_(fmt::format("{}: {}", name_, message));
}

std::string_view TextInput::peek(size_t bytes) {
  while (text_.size() - start_ < bytes && !ended_) read_more();
  return std::string_view(text_).substr(start_);
}

void TextInput::skip(size_t bytes) {
  const std::string_view skipped = std::string_view(text_).substr(start_, bytes);
  for (size_t at = 0; (at = skipped.find('\n', at)) != std::string::npos; ++at) ++line_;
  start_ += skipped.size();
}

void TextInput::skip_space() {
  while (!peek().empty() && is_space(peek().front())) skip(1);
}

void TextInput::finish_line() {
  while (inside_long_line_) {
    const size_t end = peek().find('\n');
    inside_long_line_ = end == std::string::npos && !peek().empty();
    skip(inside_long_line_ ? end : end + 1);
  }
}

std::optional<Line> TextInput::read_line() {
  finish_line();
  for (size_t searched = 0;;) {
    const std::string_view text = peek(searched + 1);
    if (text.empty()) return std::nullopt;
    const size_t end = text.find('\n', searched);
    inside_long_line_ = end == std::string::npos && std::cmp_greater(text.size(), kMaxRowBytes);
    if (end != std::string::npos || text.size() == searched || inside_long_line_) {
      const Line line{text.substr(0, end), line_};
      skip(line.text.size() + 1);
      return line;
    }
    searched = text.size();
  }
}

void TextInput::read_more() {
  text_.erase(0, std::exchange(start_, 0));
  const std::string block = source_();
  ended_ = block.empty();
  raw_ += block;
  if (!std::exchange(started_, true)) choose_encoding_at_start();
  if (!named_ && (encoding_.empty() || encoding_ == kWestern)) check_eight_bit_text();
  append(converter_ ? take_converted() : std::exchange(raw_, {}));
  if (!raw_.empty() && (ended_ || raw_.size() > 3)) {
    refuse_here(fmt::format("the text is not valid {}; {}save the file as UTF-8", encoding_,
                            named_ ? "correct `encoding`, or " : ""));
  }
}

void TextInput::choose_encoding_at_start() {
  for (const Mark& mark : kMarks) {
    if (!raw_.starts_with(mark.bytes)) continue;
    raw_.erase(0, mark.bytes.size());
    convert_from(mark.encoding);
    return;
  }
  // Without a mark, UTF-16 shows in the zero half of each ASCII character.
  if (named_ || raw_.size() < 4) return;
  const auto zero = [&](size_t at) { return raw_[at] == '\0'; };
  if (!zero(0) && zero(1) && !zero(2) && zero(3)) convert_from("UTF-16LE");
  if (zero(0) && !zero(1) && zero(2) && !zero(3)) convert_from("UTF-16BE");
}

// The first block that is not ASCII decides. Unless it clearly looks like Windows-1252 the file is
// UTF-8, and each row with a stray byte is refused.
void TextInput::check_eight_bit_text() {
  constexpr int64_t kClearMajority = 10;
  const HighRuns runs = high_runs_of(raw_);
  if (encoding_ == kWestern) {
    if (runs.utf8 > runs.western) refuse_here("Windows-1252 gives way to UTF-8; save it as UTF-8");
  } else if (runs.western > kClearMajority * (runs.utf8 + runs.other)) {
    warn(
        "it is not UTF-8, so it was read as Windows-1252; check its accents with `preview`, and "
        "set `encoding` if they are wrong");
    convert_from(kWestern);
  } else if (runs.utf8 + runs.other > 0 || (!raw_.empty() && is_high(raw_.back()))) {
    convert_from("UTF-8");
  }
}

void TextInput::convert_from(const std::string& encoding) {
  encoding_ = encoding;
  converter_.reset();
  if (encoding == "UTF-8") return;
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    refuse("{}: this system has no `encoding` named {}; `iconv -l` lists those that it has", name_,
           encoding);
  }
  converter_.reset(converter, iconv_close);
}

// Leaves in raw_ a character that is not whole yet, or everything from an invalid one on.
std::string TextInput::take_converted() {
  std::string converted(4 * (raw_.size() + 1), '\0');
  char* from = raw_.data();
  char* to = converted.data();
  size_t from_left = raw_.size();
  size_t to_left = converted.size();
  iconv(converter_.get(), &from, &from_left, &to, &to_left);
  // Some encodings hold a letter back, in case an accent follows.
  if (ended_) iconv(converter_.get(), nullptr, nullptr, &to, &to_left);
  raw_.erase(0, raw_.size() - from_left);
  converted.resize(converted.size() - to_left);
  return converted;
}

void TextInput::append(std::string_view text) {
  while (!text.empty()) {
    if (std::exchange(after_return_, false) && text.front() == '\n') text.remove_prefix(1);
    const size_t end = text.find('\r');
    text_ += text.substr(0, end);
    if (end == std::string::npos) break;
    text_ += '\n';
    after_return_ = true;
    text.remove_prefix(end + 1);
  }
}

void TextInput::refuse_here(std::string_view cause) const {
  const std::string_view unread = std::string_view(text_).substr(start_);
  refuse("{}, line {}: {}", name_, line_ + std::count(unread.begin(), unread.end(), '\n'), cause);
}

}  // namespace shardtune::data
