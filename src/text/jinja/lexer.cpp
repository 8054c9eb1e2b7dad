#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "core/text.h"
#include "text/unicode.h"

namespace shardtune::text::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

// Jinja reads every line ending as \n, and drops one at the end.
std::string unify_newlines(std::string_view source) {
  std::string unified;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") unified += source[i] == '\r' ? '\n' : source[i];
  }
  if (unified.ends_with('\n')) unified.pop_back();
  return unified;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      take_text(find_tag(0));
      if (rest_.empty()) break;
      const char kind = take(2)[1];
      if (!accept("-")) accept("+");
      if (kind == '#') {
        skip_comment();
      } else {
        take_tag(kind == '%');
      }
    }
    add(Token::Kind::End, "");
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void stop(std::string_view cause) const { refuse("line {}: {}", line_, cause); }
  void add(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }
  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::count(taken.begin(), taken.end(), '\n'));
    return taken;
  }
  bool accept(std::string_view text) {
    return rest_.starts_with(text) && !take(text.size()).empty();
  }
  void skip_spaces() { take(rest_.size() - strip_left(rest_, is_python_space).size()); }

  size_t find_tag(size_t from) const {
    for (size_t at = from; (at = rest_.find('{', at)) != kNowhere; ++at) {
      if (rest_.substr(at + 1, 1).find_first_of("{%#") != kNowhere) return at;
    }
    return rest_.size();
  }

  // Up to a tag, less the white space that the tag removes.
  void take_text(size_t size) {
    const size_t position = source_.size() - rest_.size();
    const bool starts_line = position == 0 || source_[position - 1] == '\n';
    std::string_view text = take(size);
    const std::string_view control = rest_.size() > 2 ? rest_.substr(2, 1) : "";
    if (control == "-") {
      text = strip_right(text, is_python_space);
    } else if (!rest_.empty() && control != "+" && rest_[1] != '{') {
      const size_t line = text.rfind('\n') + 1;
      if ((line > 0 || starts_line) && strip_left(text.substr(line), is_python_space).empty()) {
        text = text.substr(0, line);
      }
    }
    if (!text.empty()) add(Token::Kind::Text, text);
  }

  // Takes the end of a tag, if it is next, with the white space that it removes.
  bool accept_close(const std::string& close) {
    if (accept("-" + close)) {
      skip_spaces();
    } else if (accept(close)) {
      if (close != "}}") accept("\n");
    } else {
      return close != "}}" && accept("+" + close);
    }
    return true;
  }

  void skip_comment() {
    const size_t close = rest_.find("#}");
    if (close == kNowhere) stop("a comment is never closed");
    take(close > 0 && (rest_[close - 1] == '-' || rest_[close - 1] == '+') ? close - 1 : close);
    accept_close("#}");
  }

  void take_tag(bool is_block) {
    const std::string close = is_block ? "%}" : "}}";
    const size_t first = tokens_.size();
    add(Token::Kind::Symbol, is_block ? "{%" : "{{");
    int open_braces = 0;
    for (skip_spaces(); !rest_.empty(); skip_spaces()) {
      if (is_block && tokens_.size() == first + 2 && tokens_.back().kind == Token::Kind::Name &&
          tokens_.back().text == "raw") {
        tokens_.resize(first, {});
        return take_raw();
      }
      const int line = line_;
      if (open_braces <= 0 && accept_close(close)) {
        tokens_.push_back({Token::Kind::Symbol, close, line});
        return;
      }
      open_braces += rest_[0] == '{' ? 1 : rest_[0] == '}' ? -1 : 0;
      take_token();
    }
    refuse("line {}: a tag is never closed with {}", tokens_[first].line, close);
  }

  void take_raw() {
    if (!accept("%}") && !accept_close("%}")) stop("expected %} after raw");
    for (size_t at = 0; (at = rest_.find("{%", at)) != kNowhere; ++at) {
      const size_t name = rest_.find_first_not_of("-+ \t\n", at + 2);
      if (name == kNowhere || !rest_.substr(name).starts_with("endraw")) continue;
      take_text(at);
      take(name - at + std::string_view("endraw").size());
      skip_spaces();
      if (accept_close("%}")) return;
      break;
    }
    stop("raw is never closed with endraw");
  }

  void take_token() {
    const char first = rest_[0];
    if (first == '"' || first == '\'') return take_string();
    if (is_digit(first)) return take_number();
    if (const size_t size = rest_.size() - strip_left(rest_, is_word_char).size(); size > 0) {
      return add(Token::Kind::Name, take(size));
    }
    for (const std::string_view symbol : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(symbol)) return add(Token::Kind::Symbol, symbol);
    }
    if (std::string_view("+-*/%~()[]{}<>=.,:|").find(first) == kNowhere) {
      stop(fmt::format("unexpected '{}'", rest_.substr(0, char_at(rest_, 0).size)));
    }
    add(Token::Kind::Symbol, take(1));
  }

  void take_number() {
    const auto at = [&](size_t i) { return i < rest_.size() ? rest_[i] : '\0'; };
    size_t end = std::min(rest_.find_first_not_of(kDigits), rest_.size());
    // In messages.0.1 the digits are indices.
    const bool is_index = tokens_.back().kind == Token::Kind::Symbol && tokens_.back().text == ".";
    if (!is_index && at(end) == '.' && is_digit(at(end + 1))) {
      end = std::min(rest_.find_first_not_of(kDigits, end + 1), rest_.size());
    }
    if (!is_index && (at(end) == 'e' || at(end) == 'E')) {
      const size_t digits = end + (at(end + 1) == '-' || at(end + 1) == '+' ? 2 : 1);
      if (is_digit(at(digits))) end = rest_.find_first_not_of(kDigits, digits);
    }
    add(Token::Kind::Number, take(end));
  }

  void take_string() {
    const int line = line_;
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) refuse("line {}: a string is never closed", line);
      if (accept("\\")) {
        take_escape(text);
      } else {
        text += take(1);
      }
    }
    tokens_.push_back({Token::Kind::String, std::move(text), line});
  }

  void take_escape(std::string& text) {
    constexpr std::string_view kNames = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (rest_.empty() || accept("\n")) return;
    const size_t octal_digits = rest_.substr(0, 3).find_first_not_of("01234567");
    if (const size_t known = kNames.find(rest_[0]); known != kNowhere) {
      take(1);
      text += kMeanings[known];
    } else if (octal_digits > 0) {
      take_code(std::min<size_t>(octal_digits, 3), 8, text);
    } else if (rest_[0] == 'x' || rest_[0] == 'u' || rest_[0] == 'U') {
      const char kind = take(1)[0];
      take_code(kind == 'x' ? 2 : kind == 'u' ? 4 : 8, 16, text);
    } else if (rest_[0] == 'N') {
      stop("the escape \\N is not supported");
    } else {
      text += '\\';
    }
  }

  void take_code(size_t digit_count, int base, std::string& text) {
    const std::string_view digits = take(digit_count);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    const bool is_char = code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
    if (static_cast<size_t>(end - digits.data()) != digit_count || !is_char) {
      stop("an escape in a string is not a character");
    }
    append_utf8(text, code);
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source) {
  if (!is_utf8(source)) refuse("byte {} is not valid UTF-8", valid_utf8_bytes(source));
  const std::string unified = unify_newlines(source);
  return Lexer(unified).run();
}

}  // namespace shardtune::text::jinja
