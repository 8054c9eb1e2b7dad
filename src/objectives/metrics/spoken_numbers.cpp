#include "objectives/metrics/spoken_numbers.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/regex.h"
#include "core/text.h"
#include "objectives/metrics/numerals.h"

namespace shardtune::metrics {
namespace {

enum class Role : uint8_t {
  None,
  Zero,
  Unit,   // up to nineteen
  Ten,    // twenty to ninety
  Scale,  // its value is a power of ten
  Sign,
  Currency,
  Percent,
  And,
  Repeat,
  Point,
};

struct Meaning {
  Role role = Role::None;
  int value = 0;
  std::string mark;  // a symbol, or the suffix of an ordinal or a plural

  bool is_plain(Role wanted) const { return role == wanted && mark.empty(); }
  bool is_digits() const {
    return is_plain(Role::Zero) || is_plain(Role::Unit) || is_plain(Role::Ten);
  }
};

using Lexicon = std::map<std::string, Meaning>;

void add_counting_words(Lexicon& lexicon) {
  const auto add = [&](Role role, int value, const std::string& word, const std::string& plural,
                       const std::string& ordinal, const char* suffix) {
    lexicon.insert(
        {{word, {role, value}}, {plural, {role, value, "s"}}, {ordinal, {role, value, suffix}}});
  };
  // The ordinal of nine is "nineth" to Whisper, and its scores depend on that.
  const std::map<int, std::pair<std::string, const char*>> irregular = {
      {1, {"first", "st"}}, {2, {"second", "nd"}}, {3, {"third", "rd"}},
      {5, {"fifth", "th"}}, {8, {"eighth", "th"}}, {12, {"twelfth", "th"}}};
  int value = 0;
  for (const std::string& word :
       split_words("one two three four five six seven eight nine ten eleven twelve thirteen "
                   "fourteen fifteen sixteen seventeen eighteen nineteen")) {
    const auto [ordinal, suffix] =
        irregular.contains(++value) ? irregular.at(value) : std::pair{word + "th", "th"};
    add(Role::Unit, value, word, word + (word == "six" ? "es" : "s"), ordinal, suffix);
  }
  value = 10;
  for (const std::string& stem : split_words("twent thirt fort fift sixt sevent eight ninet"))
    add(Role::Ten, value += 10, stem + "y", stem + "ies", stem + "ieth", "th");
  value = 0;
  for (const std::string& word :
       split_words("thousand million billion trillion quadrillion quintillion sextillion "
                   "septillion octillion nonillion decillion"))
    add(Role::Scale, value += 3, word, word + "s", word + "th", "th");
  add(Role::Scale, 2, "hundred", "hundreds", "hundredth", "th");
}

Lexicon make_lexicon() {
  Lexicon lexicon;
  add_counting_words(lexicon);
  for (const auto& [words, meaning] : Lexicon{{"zero oh o", {Role::Zero}},
                                              {"zeroth", {Role::Unit, 0, "th"}},
                                              {"minus negative", {Role::Sign, 0, "-"}},
                                              {"plus positive", {Role::Sign, 0, "+"}},
                                              {"dollar dollars", {Role::Currency, 0, "$"}},
                                              {"cent cents", {Role::Currency, 0, "¢"}},
                                              {"euro euros", {Role::Currency, 0, "€"}},
                                              {"pound pounds", {Role::Currency, 0, "£"}},
                                              {"per percent", {Role::Percent}},
                                              {"and", {Role::And}},
                                              {"double", {Role::Repeat, 2}},
                                              {"triple", {Role::Repeat, 3}},
                                              {"point", {Role::Point}}}) {
    for (const std::string& word : split_words(words)) lexicon[word] = meaning;
  }
  return lexicon;
}

Meaning meaning_of(const std::string& word) {
  static const Lexicon kLexicon = make_lexicon();
  const auto found = kLexicon.find(word);
  return found != kLexicon.end() ? found->second : Meaning();
}

// The number in a word such as "12", "3.5" or "$4".
std::optional<std::string> numeral_in(std::string_view word) {
  static const Regex kNumeral(R"([$¢€£]?(\d+(?:\.\d+)?)\z)", Regex::Mode::Tokenizer);
  return kNumeral.match_start(word, 1);
}

// Writes words, and holds back a number for as long as the next word may add to it.
class NumberWriter {
 public:
  std::vector<std::string> finish() {
    close();
    return std::move(written_);
  }

  // Returns how many words it has taken: one, or also `next`.
  size_t take(const std::string& previous, const std::string& word, const std::string& next) {
    if (const std::optional<std::string> numeral = numeral_in(word)) {
      take_numeral(word, *numeral);
      return 1;
    }
    const Meaning meaning = meaning_of(word);
    const Meaning ahead = meaning_of(next);
    const bool numeral_follows = numeral_in(next) == next;
    const bool number_follows = ahead.role != Role::None || numeral_follows;
    switch (meaning.role) {
      case Role::None:
        break;
      case Role::Zero:
        dictate("0");
        return 1;
      case Role::Unit:
      case Role::Ten:
      case Role::Scale:
        meaning.role == Role::Scale ? scale(meaning.value) : count(meaning, meaning_of(previous));
        if (!meaning.mark.empty()) close(meaning.mark);
        return 1;
      case Role::Sign:
        if (!number_follows) break;
        close();
        prefix_ = meaning.mark;
        return 1;
      case Role::Currency:
        if (number_.empty()) break;
        prefix_ = meaning.mark;
        close();
        return 1;
      case Role::Percent:
        if (number_.empty() || (word == "per" && next != "cent")) break;
        close("%");
        return word == "per" ? 2 : 1;
      case Role::And:
        if (!number_follows || !meaning_of(previous).is_plain(Role::Scale)) break;
        return 1;
      case Role::Repeat:
        if (!ahead.is_plain(Role::Unit) && !ahead.is_plain(Role::Zero)) break;
        dictate(join(std::vector(meaning.value, std::to_string(ahead.value)), ""));
        return 2;
      case Role::Point:
        if (!number_follows) break;
        if (ahead.is_digits() || numeral_follows) dictate(".");
        return 1;
    }
    close();
    write(word);
    return 1;
  }

 private:
  void write(const std::string& word) { written_.push_back(std::exchange(prefix_, "") + word); }

  void close(const std::string& suffix = "") {
    if (!number_.empty()) write(std::exchange(number_, "") + suffix);
  }

  void begin_quantity(std::string digits) {
    number_ = std::move(digits);
    is_quantity_ = true;
  }

  void append(const std::string& characters) {
    number_ += characters;
    is_quantity_ = false;
  }

  // As append, but a quantity of zero is dropped.
  void dictate(const std::string& characters) {
    if (is_quantity_ && number_ == "0") number_.clear();
    append(characters);
  }

  void take_numeral(const std::string& word, const std::string& numeral) {
    if (number_.ends_with('.')) return append(word);
    close();
    if (word != numeral) prefix_ = word.substr(0, word.size() - numeral.size());
    const std::optional<std::string> whole = whole_number(numeral);
    whole ? begin_quantity(*whole) : append(numeral);
  }

  // "twenty one" adds up, and "nineteen twenty" is read off.
  void count(const Meaning& word, const Meaning& previous) {
    const std::string digits = std::to_string(word.value);
    if (number_.empty()) return begin_quantity(digits);
    const bool has_room = number_ == "0" || number_.ends_with(std::string(digits.size(), '0'));
    if (is_quantity_ && has_room && !(word.role == Role::Unit && previous.is_plain(Role::Unit)))
      return begin_quantity(add_numerals(number_, digits));
    if (!is_quantity_ && previous.is_plain(Role::Ten) && digits.size() == 1) number_.pop_back();
    append(digits);
  }

  // Of a quantity, it multiplies only what is below a thousand: "two million five thousand".
  void scale(int power) {
    const size_t kept = is_quantity_ ? number_.size() - std::min<size_t>(number_.size(), 3) : 0;
    const std::optional<std::string> product = whole_number(number_.substr(kept), power);
    if (!product) {
      close();
      return begin_quantity("1" + std::string(power, '0'));
    }
    begin_quantity(kept == 0 ? *product : add_numerals(number_.substr(0, kept) + "000", *product));
  }

  std::vector<std::string> written_;
  std::string prefix_;  // of whatever is written next
  std::string number_;
  bool is_quantity_ = false;  // a whole number that words add to, and not a string of digits
};

}  // namespace

std::vector<std::string> numbers_in_digits(const std::vector<std::string>& words) {
  const auto word_at = [&](size_t i) { return i < words.size() ? words[i] : ""; };
  NumberWriter writer;
  for (size_t i = 0; i < words.size();)
    i += writer.take(i > 0 ? words[i - 1] : "", words[i], word_at(i + 1));
  return writer.finish();
}

bool is_cardinal(const std::string& word) {
  const Meaning meaning = meaning_of(word);
  return meaning.is_digits() || meaning.is_plain(Role::Scale);
}

}  // namespace shardtune::metrics
