#pragma once
// Regular expressions, through PCRE2. A Regex may be used on many threads at once.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace shardtune {

class Regex {
 public:
  enum class Mode : uint8_t {
    Bytes,      // for names and paths
    Text,       // UTF-8, in which a broken character matches nothing
    Tokenizer,  // valid UTF-8 alone, with Unicode's classes and no empty match; compiled by the JIT
  };
  struct Span {
    size_t begin;
    size_t end;
  };

  // Refuses a malformed expression, with the cause and the place.
  explicit Regex(std::string_view expression, Mode mode = Mode::Bytes);

  int group_count() const;

  // Where `group` lies in the first match at or after `from`; group 0 is the whole match. All of
  // these refuse an expression that backtracks without bound.
  std::optional<Span> find(std::string_view text, size_t from = 0, int group = 0) const;
  // As Python's re.search and re.match: the text of `group`, if it took part in a match.
  std::optional<std::string> search(std::string_view text, int group = 0) const;
  std::optional<std::string> match_start(std::string_view text, int group = 0) const;
  // As re.fullmatch.
  bool matches_whole(std::string_view text) const;
  // As re.sub, but `replacement` names a group as $1 or ${1}.
  std::string replace_all(std::string_view text, std::string_view replacement) const;

 private:
  std::optional<Span> run(std::string_view text, size_t from, int group, uint32_t flags) const;

  std::string expression_;
  Mode mode_;
  std::shared_ptr<void> code_;
};

}  // namespace shardtune
