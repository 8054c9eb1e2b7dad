#include "objectives/metrics/rouge.h"

#include <algorithm>
#include <set>

#include "core/text.h"
#include "objectives/metrics/sentences.h"
#include "objectives/metrics/stemmer.h"
#include "text/unicode.h"

namespace shardtune::metrics {
namespace {

using Words = std::vector<std::string>;
using Split = Words (*)(std::string_view);

// rouge-score knows only ASCII letters and digits.
Words rouge_words(std::string_view sentence) {
  std::string letters = text::to_lower(sentence);
  std::ranges::replace_if(
      letters, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9'); }, ' ');
  return split_words(letters);
}

Words stems_of(std::string_view sentence) {
  constexpr size_t kLongestUnstemmed = 3;
  Words stems = rouge_words(sentence);
  for (std::string& word : stems) {
    if (word.size() > kLongestUnstemmed) word = porter_stem(word);
  }
  return stems;
}

Words pairs_in(const Words& words) {
  Words pairs;
  for (size_t i = 1; i < words.size(); ++i) pairs.push_back(words[i - 1] + ' ' + words[i]);
  return pairs;
}

// A word counts as often as both have it.
size_t count_shared(Words a, Words b) {
  std::ranges::sort(a);
  std::ranges::sort(b);
  Words shared;
  std::ranges::set_intersection(a, b, std::back_inserter(shared));
  return shared.size();
}

// Where a longest common subsequence lies in the reference. Which of several it is changes
// ROUGE-Lsum, so ties go as in rouge-score.
std::vector<size_t> common_places(const Words& reference, const Words& prediction) {
  std::vector lengths(reference.size() + 1, std::vector<int32_t>(prediction.size() + 1));
  for (size_t r = 0; r < reference.size(); ++r) {
    for (size_t p = 0; p < prediction.size(); ++p) {
      lengths[r + 1][p + 1] = reference[r] == prediction[p]
                                  ? lengths[r][p] + 1
                                  : std::max(lengths[r][p + 1], lengths[r + 1][p]);
    }
  }
  std::vector<size_t> places;
  for (size_t r = reference.size(), p = prediction.size(); r > 0 && p > 0;) {
    if (reference[r - 1] == prediction[p - 1]) {
      places.push_back(--r);
      --p;
    } else if (lengths[r][p - 1] > lengths[r - 1][p]) {
      --p;
    } else {
      --r;
    }
  }
  return places;
}

double f_measure(size_t hits, const Words& reference, const Words& prediction) {
  if (hits == 0) return 0;
  return 2 * static_cast<double>(hits) / static_cast<double>(reference.size() + prediction.size());
}

double overlap_score(const Words& reference, const Words& prediction) {
  return f_measure(count_shared(reference, prediction), reference, prediction);
}

// The words that each sentence of the reference shares, in order, with any of the prediction's.
Words matched_by_sentence(std::string_view reference, std::string_view prediction, Split split) {
  std::vector<Words> predicted;
  std::ranges::transform(split_sentences(prediction), std::back_inserter(predicted), split);
  Words matched;
  for (const std::string& sentence : split_sentences(reference)) {
    const Words wanted = split(sentence);
    std::set<size_t> places;
    for (const Words& other : predicted)
      std::ranges::copy(common_places(wanted, other), std::inserter(places, places.end()));
    for (const size_t place : places) matched.push_back(wanted[place]);
  }
  return matched;
}

}  // namespace

Metrics rouge(std::string_view reference, std::string_view prediction) {
  const std::string wanted = repair_utf8(reference);
  const std::string given = repair_utf8(prediction);
  Metrics scores;
  const auto add = [&](const std::string& name, Split split) {
    const Words a = split(wanted);
    const Words b = split(given);
    const size_t by_sentence = count_shared(matched_by_sentence(wanted, given, split), b);
    scores.emplace_back(name + "_1", overlap_score(a, b));
    scores.emplace_back(name + "_2", overlap_score(pairs_in(a), pairs_in(b)));
    scores.emplace_back(name + "_l", f_measure(common_places(a, b).size(), a, b));
    scores.emplace_back(name + "_lsum", f_measure(by_sentence, a, b));
  };
  add("rouge", rouge_words);
  add("stemmed_rouge", stems_of);
  return scores;
}

}  // namespace shardtune::metrics
