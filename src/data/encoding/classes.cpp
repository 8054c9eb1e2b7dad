#include "data/encoding/classes.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <memory>
#include <utility>

#include "core/error.h"
#include "core/regex.h"
#include "core/text.h"
#include "data/encoding/columns.h"
#include "data/example.h"
#include "text/unicode.h"

namespace shardtune::data {
namespace {

constexpr int64_t kMaxClasses = 100'000;
// What pandas or a spreadsheet writes where it has no value. `NA` and `none` may well be classes.
constexpr std::string_view kFailedValues =
    "NaN <NA> #N/A #DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL!";

constexpr Omission::Kind kDoubtfulPoint = {
    "a number such as 1.234 in a table with semicolons, whose point is read as a decimal point",
    "If it sets thousands apart, remove it"};

// Unicode's NFKC, which joins accents to their letters and narrows full-width characters.
std::string normalized(std::string_view view) {
  std::string text(view);
  if (std::all_of(text.begin(), text.end(), [](char c) { return (c & 0x80) == 0; })) return text;
  const std::unique_ptr<uint8_t, decltype(&std::free)> result(
      utf8proc_NFKC(reinterpret_cast<const uint8_t*>(text.c_str())), std::free);
  if (result) text = reinterpret_cast<const char*>(result.get());
  constexpr std::string_view kMinusSign = "\u2212";
  return text.starts_with(kMinusSign) ? "-" + text.substr(kMinusSign.size()) : text;
}

// One key for the ways that programs write the same label: 1 and 1.0, True and true.
std::string key_of(std::string_view written) {
  const std::string label = normalized(trim(written));
  if (label.find_first_of("eE") == std::string::npos) {
    const auto number = number_in(label);
    if (number && *number == std::floor(*number)) return fmt::format("{}", *number);
  }
  std::string lower = lower_case(label);
  return lower == "true" || lower == "false" ? lower : label;
}

std::optional<double> number_of(const Cell& label, bool decimal_comma) {
  std::string text = normalized(label.text);
  if (decimal_comma) std::replace(text.begin(), text.end(), ',', '.');
  return number_in(text);
}

// A number as a spreadsheet shows it: as money, with its thousands apart, or with a fraction and a
// percent sign or brackets. Codes such as 3.4.21.1 and grades such as 10% are more often classes.
bool is_amount(std::string_view label) {
  static const Regex kMoney(R"([-+(]?(?:\p{Sc} ?-?\d[\d ,.']*|\d[\d ,.']*\p{Sc})\)?)",
                            Regex::Mode::Text);
  static const Regex kGrouped(
      R"([-+(]?[1-9]\d{0,2}([ ,.'’])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?\)?)", Regex::Mode::Text);
  static const Regex kFraction(R"([-+]?\d+[.,]\d+ ?%|\(\d+[.,]\d+\))");
  const std::string text = normalized(trim(label));
  // A label for each residue makes millions, and few of them have a digit.
  if (text.find_first_of("0123456789") == std::string::npos) return false;
  return kMoney.matches_whole(text) || kGrouped.matches_whole(text) ||
         kFraction.matches_whole(text);
}

std::string listing(const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 20;
  if (names.size() <= kMostShown) return join(names);
  return join({names.begin(), names.begin() + kMostShown}) + ", ...";
}

Classes numbered_classes(int64_t count) {
  std::vector<std::string> names(count);
  for (int64_t id = 0; id < count; ++id) names[id] = std::to_string(id);
  return Classes(std::move(names));
}

void check_single(const Cell& label) {
  if (label.kind == Cell::Kind::List || label.kind == Cell::Kind::Object) {
    refuse("a label must be one name or number but is {}", label.kind_name());
  }
  if (trim(label.text).empty()) refuse("a label is null or empty");
}

}  // namespace

Classes::Classes(std::vector<std::string> names) : names_(std::move(names)) {
  for (const std::string& name : names_) {
    has_number_for_name_ = has_number_for_name_ || number_in(name).has_value();
    if (!ids_.emplace(key_of(name), static_cast<int32_t>(ids_.size())).second) {
      refuse("class_names has {} twice", excerpt(name));
    }
  }
}

int32_t Classes::id_of(const Cell& label) const {
  check_single(label);
  if (const auto found = ids_.find(key_of(label.text)); found != ids_.end()) return found->second;
  const double number = number_in(label.text).value_or(-1);
  if (number == kIgnoredLabel) return kIgnoredLabel;
  if (!has_number_for_name_ && number >= 0 && number < static_cast<double>(names_.size()) &&
      number == std::floor(number)) {
    return static_cast<int32_t>(number);
  }
  refuse("the label {} is not one of the {} classes ({}); correct it, or list them in class_names",
         excerpt(label.text), names_.size(), listing(names_));
}

float Classes::value_of(const Cell& label, const Origin& origin, std::vector<Omission>& doubts) {
  static const Regex kThousands(R"(-?[1-9]\d{0,2}\.\d{3})");
  label.is_used = true;
  check_single(label);
  const auto number = number_of(label, origin.decimal_comma);
  if (!number || std::abs(*number) > std::numeric_limits<float>::max()) {
    refuse("regression needs a number such as 1234.5, but the label is {}", excerpt(label.text));
  }
  if (origin.decimal_comma && kThousands.matches_whole(trim(label.text)))
    doubts.push_back({&kDoubtfulPoint, label.name});
  return static_cast<float>(*number);
}

std::optional<Classes> classes_from(const Settings& settings) {
  const int64_t named = std::ssize(settings.class_names);
  if (settings.num_labels == 1 && named <= 1) return Classes();
  if (named == 0) return std::nullopt;
  if (named == 1 || (settings.num_labels && settings.num_labels != named)) {
    refuse(
        "class_names has {} name(s); it needs {}", named,
        settings.num_labels ? fmt::format("num_labels ({})", *settings.num_labels) : "two or more");
  }
  return Classes(settings.class_names);
}

void LabelSurvey::add(const Cell& label, const Row& row) {
  check_single(label);
  const auto number = number_of(label, true);  // a comma out of place is refused with its row
  if (number == kIgnoredLabel) return;
  ++labels_;
  if (label.kind == Cell::Kind::Text) ++strings_;
  if (number) {
    ++numbers_;
    if (row.origin->decimal_comma) check_decimal_mark(label);
    has_fraction_ = has_fraction_ || *number != std::floor(*number);
    least_ = std::min(least_, *number);
    most_ = std::max(most_, *number);
  } else if (is_amount(label.text) && amounts_++ == 0) {
    first_amount_ = {label.text, row.place()};
  }
  std::string key = key_of(label.text);
  const std::string_view spelling = trim(label.text);
  if (const auto seen = distinct_.find(key); seen != distinct_.end()) {
    // Names decide the ids, so a stray full-width label must not name its class by coming first.
    std::string& name = seen->second.spelling;
    if (name != spelling && normalized(name) == spelling) name = spelling;
  } else if (std::ssize(distinct_) <= kMaxClasses) {
    distinct_[std::move(key)] = {std::string(spelling), row.place()};
  }
}

// Where commas mark decimals, a point may group thousands, and the reverse.
void LabelSurvey::check_decimal_mark(const Cell& label) {
  const size_t at = label.text.find_first_of(".,");
  if (at == std::string::npos) return;
  if (decimal_mark_ == 0) decimal_mark_ = label.text[at];
  if (decimal_mark_ == label.text[at]) return;
  refuse("the label {} is ambiguous, since an earlier one has '{}'; write no thousands separators",
         excerpt(label.text), decimal_mark_);
}

// A few words among numbers are mistakes ("N/A"), and are refused with their rows later.
Classes LabelSurvey::decide(const Settings& settings, bool may_regress) const {
  if (labels_ == 0) return numbered_classes(std::max<int64_t>(settings.num_labels.value_or(0), 2));
  const bool mostly_numbers = 2 * numbers_ > labels_;
  const bool regression = mostly_numbers && has_fraction_ && may_regress;
  if (regression && !settings.num_labels) {
    if (strings_ < labels_) return {};
    refuse(
        "{}: the labels are fractions in quotes; set num_labels: 1 for regression, or list them in "
        "class_names",
        distinct_.begin()->second.place);
  }
  const bool mostly_amounts = !mostly_numbers && 2 * (numbers_ + amounts_) > labels_;
  // Amounts that repeat, such as price tiers, are classes.
  if (mostly_amounts && 2 * std::ssize(distinct_) > labels_ && may_regress &&
      !settings.num_labels) {
    refuse(
        "{}: the label {} would be taken for a class's name; for regression write a plain number "
        "such as 1234.5, or else list the classes in class_names",
        first_amount_.place, excerpt(first_amount_.spelling));
  }
  if (!mostly_numbers || strings_ == labels_) return named_classes(settings);
  if (settings.num_labels) return numbered_classes(*settings.num_labels);
  if (least_ < 0 || most_ >= kMaxClasses) {
    refuse(
        "{}: integer labels are class ids from 0, but these run from {} to {}\n"
        "  list the classes in class_names, or set num_labels: 1 for regression",
        distinct_.begin()->second.place, least_, most_);
  }
  return numbered_classes(std::max<int64_t>(static_cast<int64_t>(most_) + 1, 2));
}

Classes LabelSurvey::named_classes(const Settings& settings) const {
  std::vector<std::string> names;
  std::map<std::string, const Seen*> by_plain_form;
  for (const auto& [key, seen] : distinct_) {
    const auto [other, is_new] =
        by_plain_form.emplace(text::to_lower(key.substr(0, key.find_last_not_of('.') + 1)), &seen);
    // Single letters often differ by case on purpose.
    if (!is_new && text::count_chars(key) > 1) {
      refuse(
          "{}: the label {} differs only in case or a period from {} ({}); correct it, or set "
          "class_names",
          seen.place, excerpt(seen.spelling), excerpt(other->second->spelling),
          other->second->place);
    }
    if (has_word(kFailedValues, key)) {
      refuse("{}: the label {} stands for a missing value; correct it, or list it in class_names",
             seen.place, excerpt(seen.spelling));
    }
    names.push_back(seen.spelling);
  }
  std::sort(names.begin(), names.end());
  const std::string& place = distinct_.begin()->second.place;
  if (names.size() == 1) {
    refuse(
        "{}: every label is {}; a classifier needs two classes or more, listed in class_names if "
        "the data lacks some",
        place, excerpt(names[0]));
  }
  if (std::ssize(names) > kMaxClasses) {
    refuse("{}: there are over {} different labels; check label_field", place, kMaxClasses);
  }
  if (settings.num_labels && settings.num_labels != std::ssize(names)) {
    refuse("{}: num_labels is {} but the labels have {} names ({}); unset it, or set class_names",
           place, *settings.num_labels, names.size(), listing(names));
  }
  return Classes(std::move(names));
}

}  // namespace shardtune::data
