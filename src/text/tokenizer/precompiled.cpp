// SentencePiece's normalization rules: the size of a double-array trie, the trie, and then the
// replacements that its leaves point to, each ended by a zero byte.

#include <utf8proc.h>

#include <cstring>
#include <optional>

#include "core/error.h"
#include "text/tokenizer/components.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

size_t grapheme_end(std::string_view text, size_t begin) {
  Char last = char_at(text, begin);
  size_t end = begin + last.size;
  int32_t state = 0;
  while (end < text.size()) {
    const Char next = char_at(text, end);
    if (last.code != '\r' && last.size == 1 && next.size == 1) break;
    if (utf8proc_grapheme_break_stateful(static_cast<int32_t>(last.code),
                                         static_cast<int32_t>(next.code), &state)) {
      break;
    }
    last = next;
    end += next.size;
  }
  return end;
}

class Precompiled {
 public:
  explicit Precompiled(std::string_view charsmap) {
    uint32_t trie_bytes = 0;
    if (charsmap.size() >= sizeof(trie_bytes)) {
      std::memcpy(&trie_bytes, charsmap.data(), sizeof(trie_bytes));
      charsmap.remove_prefix(sizeof(trie_bytes));
    }
    if (trie_bytes == 0 || trie_bytes % sizeof(uint32_t) != 0 || trie_bytes > charsmap.size() ||
        !is_utf8(charsmap.substr(trie_bytes))) {
      refuse("the precompiled_charsmap is damaged");
    }
    units_.resize(trie_bytes / sizeof(uint32_t));
    std::memcpy(units_.data(), charsmap.data(), trie_bytes);
    replacements_ = charsmap.substr(trie_bytes);
  }

  // As the tokenizers library does it, which is not quite as SentencePiece does: a short grapheme
  // is replaced whole by the rule for its shortest prefix.
  void operator()(const Piece& piece, const PieceSink& sink) const {
    constexpr size_t kShortGraphemeBytes = 5;
    Rewriter changed(piece);
    size_t done = 0;
    const auto replace = [&](size_t begin, size_t end) {
      const auto replacement = rule_for(piece.text.substr(begin, end - begin));
      if (!replacement) return false;
      changed.keep(done, begin);
      changed.put(*replacement, begin, end);
      done = end;
      return true;
    };
    for (size_t begin = 0, end = 0; begin < piece.size(); begin = end) {
      end = grapheme_end(piece.text, begin);
      if (end - begin <= kShortGraphemeBytes && replace(begin, end)) continue;
      for (size_t size = 0; begin < end; begin += size) {
        size = char_at(piece.text, begin).size;
        replace(begin, begin + size);
      }
    }
    changed.keep(done, piece.size());
    sink(changed.piece());
  }

 private:
  static uint32_t offset(uint32_t unit) { return (unit >> 10) << ((unit & 0x200) >> 6); }
  static uint32_t label(uint32_t unit) { return unit & 0x800000FF; }
  static bool has_leaf(uint32_t unit) { return (unit & 0x100) != 0; }

  std::optional<std::string_view> rule_for(std::string_view key) const {
    uint32_t node = offset(units_[0]);
    for (const char letter : key) {
      const auto byte = static_cast<uint8_t>(letter);
      node ^= byte;
      if (byte == 0 || node >= units_.size() || label(units_[node]) != byte) break;
      const uint32_t unit = units_[node];
      node ^= offset(unit);
      if (!has_leaf(unit)) continue;
      const size_t start = node < units_.size() ? units_[node] & 0x7FFFFFFF : SIZE_MAX;
      if (start >= replacements_.size() || continues_character(replacements_[start])) {
        refuse("the tokenizer's precompiled_charsmap is damaged");
      }
      return replacements_.c_str() + start;
    }
    return std::nullopt;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace

Stage precompiled_normalizer(std::string_view charsmap) { return Precompiled(charsmap); }

}  // namespace shardtune::text
