#include "core/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "core/math.h"

namespace shardtune {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::string shift_letters(std::string_view text, char from, char to) {
  std::string shifted(text);
  for (char& c : shifted) {
    if (c >= from && c <= from + ('z' - 'a')) c = static_cast<char>(c - from + to);
  }
  return shifted;
}

}  // namespace

std::string format_bytes(int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (bytes >= kGiB) return fmt::format("{:.1f} GiB", amount / kGiB);
  if (bytes >= kMiB) return fmt::format("{:.1f} MiB", amount / kMiB);
  if (bytes >= kKiB) return fmt::format("{:.1f} KiB", amount / kKiB);
  return fmt::format("{} B", bytes);
}

std::string join(const std::vector<std::string>& words, std::string_view separator) {
  std::string joined;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i > 0) joined += separator;
    joined += words[i];
  }
  return joined;
}

std::vector<std::string> split_words(std::string_view text, char separator) {
  std::vector<std::string> words;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find(separator, begin), text.size());
    const std::string_view piece = text.substr(begin, end - begin);
    if (const size_t first = piece.find_first_not_of(' '); first != std::string_view::npos) {
      words.emplace_back(piece.substr(first, piece.find_last_not_of(' ') - first + 1));
    }
    begin = end + 1;
  }
  return words;
}

std::string lower_case(std::string_view text) { return shift_letters(text, 'A', 'a'); }

std::string upper_case(std::string_view text) { return shift_letters(text, 'a', 'A'); }

std::optional<std::string> nearest_word(std::string_view word,
                                        const std::vector<std::string>& candidates,
                                        std::optional<size_t> most_edits) {
  std::optional<std::string> nearest;
  size_t best = std::max<size_t>(2, most_edits.value_or(word.size() / 2)) + 1;
  for (const std::string& candidate : candidates) {
    if (const size_t distance = edit_distance(word, candidate); distance < best) {
      best = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

bool has_word(std::string_view words, std::string_view word) {
  return std::ranges::any_of(split_words(words), [&](std::string_view listed) {
    return listed.ends_with('*') ? word.starts_with(listed.substr(0, listed.size() - 1))
                                 : word == listed;
  });
}

}  // namespace shardtune
