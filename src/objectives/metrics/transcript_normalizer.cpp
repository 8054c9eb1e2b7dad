#include "objectives/metrics/transcript_normalizer.h"

#include <utility>
#include <vector>

#include "core/json.h"
#include "core/log.h"
#include "core/regex.h"
#include "core/text.h"
#include "objectives/metrics/spoken_numbers.h"
#include "text/unicode.h"

namespace shardtune::metrics {
namespace {

// Replacements, each of which sees the result of those before it.
class Rewrites {
 public:
  using Rule = std::pair<std::string_view, std::string_view>;

  // `around` is a format that every pattern is put into.
  Rewrites(std::initializer_list<Rule> rules, std::string_view around = "{}") {
    for (const auto& [pattern, replacement] : rules) {
      rules_.emplace_back(Regex(fmt::format(fmt::runtime(around), pattern), Regex::Mode::Tokenizer),
                          replacement);
    }
  }

  std::string operator()(std::string text) const {
    for (const auto& [pattern, replacement] : rules_) text = pattern.replace_all(text, replacement);
    return text;
  }

 private:
  std::vector<std::pair<Regex, std::string_view>> rules_;
};

// Python's str.lower, which knows Greek's final sigma.
std::string python_lower(std::string text) {
  static const Rewrites kFinalSigma = {
      {R"((\p{L&}[\p{Mn}\p{Cf}\p{Lm}\p{Sk}'’.:·]*)Σ(?![\p{Mn}\p{Cf}\p{Lm}\p{Sk}'’.:·]*\p{L&}))",
       "$1ς"}};
  return text::to_lower(kFinalSigma(std::move(text)));
}

std::string lower_without_asides(std::string_view transcript) {
  static const Rewrites kAsides = {{R"([<\[][^>\]]*[>\]])", ""}, {R"(\([^)]+\))", ""}};
  return kAsides(python_lower(repair_utf8(transcript)));
}

std::string with_single_spaces(std::string text) {
  static const Rewrites kSpaces = {{R"([\s\x1c-\x1f]+)", " "}};
  return kSpaces(std::move(text));
}

std::string with_words_in_full(std::string text) {
  static const Rewrites kFillers = {{R"(\b(?:hmm|mhm|mmm?|uh|um)\b)", ""}, {R"(\s+')", "'"}};
  static const Rewrites kWords({{"won't", "will not"},
                                {"can't", "can not"},
                                {"let's", "let us"},
                                {"ain't", "aint"},
                                {"y'all", "you all"},
                                {"wanna", "want to"},
                                {"gotta", "got to"},
                                {"gonna", "going to"},
                                {"i'ma|imma", "i am going to"},
                                {"(would|could|should)a", "$1 have"},
                                {"ma'am", "madam"},
                                {"ald", "alderman "},
                                {"assoc", "associate "},
                                {"asst", "assistant "},
                                {"capt", "captain "},
                                {"col", "colonel "},
                                {"dr", "doctor "},
                                {"esq", "esquire "},
                                {"gen", "general "},
                                {"gov", "governor "},
                                {"hon", "honorable "},
                                {"jr", "junior "},
                                {"lt", "lieutenant "},
                                {"mr", "mister "},
                                {"mrs", "missus "},
                                {"pres", "president "},
                                {"prof", "professor "},
                                {"rep", "representative "},
                                {"rev", "reverend "},
                                {"sen", "senator "},
                                {"sr", "senior "},
                                {"st", "saint "}},
                               R"(\b(?:{})\b)");
  static const Rewrites kEndings({{"'d (been|gone|done)", " had $1"},
                                  {"'s (been|gone|got)", " has $1"},
                                  {"n't", " not"},
                                  {"'re", " are"},
                                  {"'s", " is"},
                                  {"'d", " would"},
                                  {"'ll", " will"},
                                  {"'t", " not"},
                                  {"'ve", " have"},
                                  {"'m", " am"}},
                                 R"({}\b)");
  return kEndings(kWords(kFillers(std::move(text))));
}

// Those that numbers need stay for now.
std::string without_symbols_and_accents(std::string text) {
  static const Rewrites kAroundDigits = {{R"((\d),(\d))", "$1$2"}, {R"(\.([^0-9]|\z))", " $1"}};
  static const Rewrites kLetters = {
      {"æ", "ae"},   {"Æ", "AE"},       {"œ", "oe"},
      {"Œ", "OE"},   {"ø", "o"},        {"Ø", "O"},
      {"ß", "ss"},   {"ẞ", "SS"},       {"[đð]", "d"},
      {"[ĐÐ]", "D"}, {"[þÞ]", "th"},    {"ł", "l"},
      {"Ł", "L"},    {R"(\p{Mn})", ""}, {R"((?![.%$¢€£])[\p{M}\p{S}\p{P}])", " "}};
  return with_single_spaces(kLetters(text::to_nfkd(kAroundDigits(std::move(text)))));
}

// With no word since the start or since the last one, "and a half" is dropped.
std::string with_halves_as_decimals(std::string_view text) {
  static const Regex kHalf(R"(\band a half\b)", Regex::Mode::Tokenizer);
  std::string result;
  size_t done = 0;
  while (const std::optional<Regex::Span> half = kHalf.find(text, done)) {
    const std::vector<std::string> before = split_words(text.substr(done, half->begin - done));
    if (!before.empty())
      result += join(before, " ") + (is_cardinal(before.back()) ? " point five " : " and a half ");
    done = half->end;
  }
  return result.append(text.substr(done));
}

std::string with_numbers_in_digits(std::string_view text) {
  static const Rewrites kApart = {{"([a-z])([0-9])", "$1 $2"},
                                  {"([0-9])([a-z])", "$1 $2"},
                                  {R"(([0-9]) +(st|nd|rd|th|s)\b)", "$1$2"}};
  static const Rewrites kAmounts = {{R"(([$€£][0-9]+) (?:and )?¢([0-9])\b)", "$1.0$2"},
                                    {R"(([$€£][0-9]+) (?:and )?¢([0-9]{2})\b)", "$1.$2"},
                                    {R"([$€£]0.(?|0([0-9])|([0-9]{1,2}))\b)", "¢$1"},
                                    {R"(\b1(s?)\b)", "one$1"}};
  return kAmounts(join(numbers_in_digits(split_words(kApart(with_halves_as_decimals(text)))), " "));
}

}  // namespace

TranscriptNormalizer::TranscriptNormalizer(const Path& model_folder)
    : spellings_file_(model_folder / "normalizer.json") {
  if (model_folder.empty() || !std::filesystem::exists(spellings_file_)) return;
  const JsonObject table = JsonObject::read(spellings_file_, Json::Keys::Sorted);
  auto& spellings = spellings_.emplace();
  for (const std::string& word : table.keys()) spellings[word] = table.get<std::string>(word);
}

std::string TranscriptNormalizer::basic(std::string_view transcript) {
  static const Rewrites kSymbols = {{R"([\p{M}\p{S}\p{P}])", " "}};
  return with_single_spaces(
      python_lower(kSymbols(text::to_nfkc(lower_without_asides(transcript)))));
}

std::string TranscriptNormalizer::english(std::string_view transcript) const {
  static const Rewrites kStraySymbols = {{"[.$¢€£]([^0-9])", " $1"}, {"([^0-9])%", "$1 "}};
  std::vector<std::string> words = split_words(with_numbers_in_digits(
      without_symbols_and_accents(with_words_in_full(lower_without_asides(transcript)))));
  if (spellings_) {
    for (std::string& word : words) {
      if (spellings_->contains(word)) word = spellings_->at(word);
    }
  } else {
    std::call_once(warned_, [&] {
      log::warn(
          "{} is missing, so normalized_wer counts British spellings as errors; copy it from a "
          "published Whisper model",
          spellings_file_.string());
    });
  }
  return with_single_spaces(kStraySymbols(join(words, " ")));
}

}  // namespace shardtune::metrics
