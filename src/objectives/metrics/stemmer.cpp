#include "objectives/metrics/stemmer.h"

#include <map>
#include <string_view>

#include "core/text.h"

namespace shardtune::metrics {
namespace {

// "toy" gives "cvc": a y is a vowel only after a consonant.
std::string shape_of(std::string_view word) {
  std::string shape;
  for (const char letter : word) {
    const bool is_vowel =
        contains("aeiou", {&letter, 1}) || (letter == 'y' && shape.ends_with('c'));
    shape += is_vowel ? 'v' : 'c';
  }
  return shape;
}

// Porter's m: how often a consonant follows a vowel.
int measure_of(std::string_view stem) {
  const std::string shape = shape_of(stem);
  int count = 0;
  for (size_t at = shape.find("vc"); at != kNowhere; at = shape.find("vc", at + 2)) ++count;
  return count;
}

bool is_one_short_syllable(std::string_view stem) {
  const std::string shape = shape_of(stem);
  return shape == "vc" || (measure_of(stem) == 1 && shape.ends_with("cvc") &&
                           !contains("wxy", stem.substr(stem.size() - 1)));
}

std::string_view without_last(std::string_view word, size_t letters) {
  return word.substr(0, word.size() - letters);
}

struct Ending {
  std::string_view from;
  std::string_view to;
};

// Only the first ending that the word has is tried. Returns whether it was replaced.
bool replace_ending(std::string& word, int least_measure, std::initializer_list<Ending> endings) {
  for (const auto& [from, to] : endings) {
    if (!word.ends_with(from)) continue;
    if (measure_of(without_last(word, from.size())) < least_measure) return false;
    word.replace(word.size() - from.size(), from.size(), to);
    return true;
  }
  return false;
}

void drop_plural(std::string& word) {
  const std::string_view of_ies = word.size() == 4 ? "ie" : "i";
  replace_ending(word, 0, {{"sses", "ss"}, {"ies", of_ies}, {"ss", "ss"}, {"s", ""}});
}

void drop_participle(std::string& word) {
  if (replace_ending(word, 0, {{"ied", word.size() == 4 ? "ie" : "i"}})) return;
  if (word.ends_with("eed")) {
    replace_ending(word, 1, {{"eed", "ee"}});
    return;
  }
  const size_t ending = word.ends_with("ed") ? 2 : word.ends_with("ing") ? 3 : 0;
  if (ending == 0 || !contains(shape_of(without_last(word, ending)), "v")) return;
  word.resize(word.size() - ending);
  if (replace_ending(word, 0, {{"at", "ate"}, {"bl", "ble"}, {"iz", "ize"}})) return;
  const char last = word.back();
  if (word.ends_with(std::string(2, last)) && shape_of(word).ends_with('c')) {
    if (!contains("lsz", {&last, 1})) word.pop_back();
  } else if (is_one_short_syllable(word)) {
    word += 'e';
  }
}

void turn_final_y(std::string& word) {
  if (word.size() > 2 && word.ends_with('y') && shape_of(word).ends_with('v')) word.back() = 'i';
}

void shorten_double_suffix(std::string& word) {
  replace_ending(word, 1, {{"alli", "al"}});
  if (word.ends_with("logi")) {
    replace_ending(word, 1, {{"ogi", "og"}});
    return;
  }
  replace_ending(word, 1,
                 {{"ational", "ate"}, {"tional", "tion"}, {"enci", "ence"},   {"anci", "ance"},
                  {"izer", "ize"},    {"bli", "ble"},     {"entli", "ent"},   {"eli", "e"},
                  {"ousli", "ous"},   {"ization", "ize"}, {"ation", "ate"},   {"ator", "ate"},
                  {"alism", "al"},    {"iveness", "ive"}, {"fulness", "ful"}, {"ousness", "ous"},
                  {"aliti", "al"},    {"iviti", "ive"},   {"biliti", "ble"},  {"fulli", "ful"}});
}

void shorten_suffix(std::string& word) {
  replace_ending(word, 1,
                 {{"icate", "ic"},
                  {"ative", ""},
                  {"alize", "al"},
                  {"iciti", "ic"},
                  {"ical", "ic"},
                  {"ful", ""},
                  {"ness", ""}});
}

void drop_suffix(std::string& word) {
  if (word.ends_with("sion") || word.ends_with("tion")) {
    replace_ending(word, 2, {{"ion"}});
    return;
  }
  replace_ending(word, 2,
                 {{"al"},
                  {"ance"},
                  {"ence"},
                  {"er"},
                  {"ic"},
                  {"able"},
                  {"ible"},
                  {"ant"},
                  {"ement"},
                  {"ment"},
                  {"ent"},
                  {"ou"},
                  {"ism"},
                  {"ate"},
                  {"iti"},
                  {"ous"},
                  {"ive"},
                  {"ize"}});
}

void tidy_end(std::string& word) {
  if (!is_one_short_syllable(without_last(word, 1))) replace_ending(word, 1, {{"e"}});
  if (word.ends_with("ll")) replace_ending(word, 2, {{"l"}});
}

}  // namespace

std::string porter_stem(std::string word) {
  static const std::map<std::string_view, std::string_view> kIrregular = {
      {"skies", "sky"},      {"dying", "die"},      {"lying", "lie"},       {"tying", "tie"},
      {"innings", "inning"}, {"outings", "outing"}, {"cannings", "canning"}};
  if (const auto found = kIrregular.find(word); found != kIrregular.end())
    return std::string(found->second);
  if (has_word("sky news inning outing canning howe proceed exceed succeed", word)) return word;
  for (const auto step : {drop_plural, drop_participle, turn_final_y, shorten_double_suffix,
                          shorten_suffix, drop_suffix, tidy_end})
    step(word);
  return word;
}

}  // namespace shardtune::metrics
