#pragma once
// Small operations on strings, and pieces of messages.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shardtune {

inline constexpr size_t kNowhere = std::string_view::npos;

inline bool contains(std::string_view text, std::string_view piece) {
  return text.find(piece) != kNowhere;
}

// "26.4 GiB", "512.0 MiB", "96 B".
std::string format_bytes(int64_t bytes);

std::string join(const std::vector<std::string>& words, std::string_view separator = ", ");
// The non-empty pieces of `text`, without the spaces around them.
std::vector<std::string> split_words(std::string_view text, char separator = ' ');
// `words` are separated by spaces, and one that ends in * stands for any that begins so.
bool has_word(std::string_view words, std::string_view word);

// Of ASCII letters alone, whatever the locale.
std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

// The candidate that `word` is most likely a misspelling of, if any is near enough: by default,
// within edits to half of its letters.
std::optional<std::string> nearest_word(std::string_view word,
                                        const std::vector<std::string>& candidates,
                                        std::optional<size_t> most_edits = {});

}  // namespace shardtune
