// Unicode's normal forms. Text is normalized a cluster at a time, so that offsets stay precise.

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "text/tokenizer/components.h"
#include "text/unicode.h"

namespace shardtune::text {
namespace {

using Codes = std::vector<int32_t>;

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// Whether the character can combine with, or move in front of, the one before it.
bool joins_previous(int32_t code) {
  const utf8proc_category_t kind = utf8proc_category(code);
  const bool is_hangul_vowel_or_final = code >= 0x1160 && code <= 0x11FF;
  return (kind >= UTF8PROC_CATEGORY_MN && kind <= UTF8PROC_CATEGORY_ME) || is_hangul_vowel_or_final;
}

class UnicodeForm {
 public:
  explicit UnicodeForm(std::string_view form)
      : composes_(form.ends_with('C')),
        decomposition_(form.starts_with("NFK") ? UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT
                                               : UTF8PROC_DECOMPOSE) {}

  void operator()(const Piece& piece, const PieceSink& sink) const {
    const std::string_view text = piece.text;
    Rewriter changed(piece);
    Codes codes;
    for (size_t done = 0; done < text.size();) {
      size_t begin = std::find_if_not(text.begin() + done, text.end(), is_ascii) - text.begin();
      if (begin > done && begin < text.size()) --begin;  // a mark may follow an ASCII letter
      changed.keep(done, begin);
      if (begin == text.size()) break;
      done = decompose_cluster(text, begin, codes);
      changed.put(recompose(codes), begin, done);
    }
    sink(changed.piece());
  }

 private:
  // Returns where the cluster that starts at `begin` ends.
  size_t decompose_cluster(std::string_view text, size_t begin, Codes& codes) const {
    codes.clear();
    std::array<int32_t, 32> parts{};
    size_t end = begin;
    while (end < text.size()) {
      const Char next = char_at(text, end);
      const auto count =
          utf8proc_decompose_char(static_cast<int32_t>(next.code), parts.data(), parts.size(),
                                  static_cast<utf8proc_option_t>(decomposition_), nullptr);
      if (end > begin && !joins_previous(parts[0])) break;
      codes.insert(codes.end(), parts.begin(), parts.begin() + count);
      end += next.size;
    }
    return end;
  }

  std::string recompose(Codes& codes) const {
    const auto is_starter = [](int32_t code) { return combining_class(code) == 0; };
    for (auto run = codes.begin(); run != codes.end();) {
      const auto first = std::find_if_not(run, codes.end(), is_starter);
      run = std::find_if(first, codes.end(), is_starter);
      if (run - first < 2) continue;
      std::stable_sort(
          first, run, [](int32_t a, int32_t b) { return combining_class(a) < combining_class(b); });
    }
    if (composes_ && codes.size() > 1) {
      constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
      codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), kOptions));
    }
    std::string text;
    for (const int32_t code : codes) append_utf8(text, code);
    return text;
  }

  bool composes_;
  int decomposition_;
};

}  // namespace

Stage unicode_normalizer(std::string_view form) { return UnicodeForm(form); }

}  // namespace shardtune::text
