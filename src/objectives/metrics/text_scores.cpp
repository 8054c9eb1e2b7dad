// Error rates of generated text.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <utility>

#include "objectives/metrics/scores.h"
#include "text/unicode.h"

namespace shardtune::metrics {
namespace {

using Units = std::vector<std::string>;

Units characters(std::string_view sentence) {
  const std::string valid = repair_utf8(sentence);
  const std::string_view rest =
      text::strip_right(text::strip_left(valid, text::is_python_space), text::is_python_space);
  Units letters;
  for (size_t i = 0; i < rest.size(); i += letters.back().size()) {
    letters.emplace_back(rest.substr(i, text::char_at(rest, i).size));
  }
  return letters;
}

// For jiwer, a space or a run of any white space ends a word, but a lone tab or newline does not.
Units words(std::string_view sentence) {
  const Units letters = characters(sentence);
  const auto is_space = [&](size_t i) {
    return text::is_python_space(text::char_at(letters[i], 0).code);
  };
  Units found(letters.empty() ? 0 : 1);
  for (size_t i = 0; i < letters.size(); ++i) {
    if (!is_space(i) || (letters[i] != " " && !is_space(i - 1) && !is_space(i + 1))) {
      found.back() += letters[i];
    } else if (!found.back().empty()) {
      found.emplace_back();
    }
  }
  return found;
}

int64_t edit_distance(const Units& a, const Units& b) {
  std::vector<int64_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const std::string& unit : a) {
    int64_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const int64_t substituted = diagonal + (unit == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({substituted, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

Edits edits_between(const Units& reference, const Units& prediction) {
  return {edit_distance(reference, prediction), std::ssize(reference)};
}

}  // namespace

Edits& Edits::operator+=(const Edits& other) {
  edits += other.edits;
  reference_length += other.reference_length;
  return *this;
}

double Edits::rate() const {
  if (reference_length == 0) return NAN;
  return static_cast<double>(edits) / static_cast<double>(reference_length);
}

Edits word_edits(std::string_view reference, std::string_view prediction) {
  return edits_between(words(reference), words(prediction));
}

Edits character_edits(std::string_view reference, std::string_view prediction) {
  return edits_between(characters(reference), characters(prediction));
}

}  // namespace shardtune::metrics
