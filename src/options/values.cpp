#include "options/values.h"

#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "core/error.h"
#include "core/json.h"
#include "core/math.h"
#include "core/regex.h"
#include "core/text.h"
#include "data/readers/files.h"

namespace shardtune {
namespace {

const std::string& single_value(const Setting& setting) {
  if (setting.values.size() != 1) refuse("{}: expected one value, not a list", setting.describe());
  return setting.values.front();
}

void check_range(const Range& range, double value, const Setting& setting) {
  if (value < range.low || (range.excludes_low && value == range.low)) {
    refuse("{}: it must be {} {}", setting.describe(), range.excludes_low ? "above" : "at least",
           range.low);
  }
  if (value > range.high || (range.excludes_high && value == range.high)) {
    refuse("{}: it must be {} {}", setting.describe(), range.excludes_high ? "below" : "at most",
           range.high);
  }
}

int64_t read_bytes(const Setting& setting) {
  static constexpr auto kUnits =
      std::to_array<std::pair<std::string_view, double>>({{"kib", kKiB},
                                                          {"mib", kMiB},
                                                          {"gib", kGiB},
                                                          {"tib", kKiB * kGiB},
                                                          {"k", kKiB},
                                                          {"m", kMiB},
                                                          {"g", kGiB},
                                                          {"kb", 1e3},
                                                          {"mb", 1e6},
                                                          {"gb", 1e9},
                                                          {"tb", 1e12},
                                                          {"b", 1},
                                                          {"", 1}});
  const std::string text = lower_case(single_value(setting));
  const size_t digits = text.find_last_of("0123456789") + 1;
  const std::string unit = join(split_words(text.substr(digits)));
  const std::optional<double> amount = parse_number(text.substr(0, digits));
  for (const auto& [name, bytes] : kUnits) {
    // A bare "24" means gigabytes to a person, and would be a limit that nothing fits.
    if (name == unit && amount && *amount * bytes >= kKiB && *amount * bytes < 0x1p62) {
      return std::llround(*amount * bytes);
    }
  }
  refuse("{}: expected a size with its unit, such as 22GiB", setting.describe());
}

void read(const OptionSpec& /*spec*/, const Setting& setting, bool& field) {
  const std::optional<bool> value = parse_boolean(single_value(setting));
  if (!value) refuse("{}: expected true or false", setting.describe());
  field = *value;
}

void read(const OptionSpec& spec, const Setting& setting, double& field) {
  const std::optional<double> value = parse_number(single_value(setting));
  if (!value) refuse("{}: expected a number", setting.describe());
  check_range(spec.range, *value, setting);
  field = *value;
}

void read(const OptionSpec& spec, const Setting& setting, int64_t& field) {
  if (spec.form == OptionForm::Bytes) {
    field = read_bytes(setting);
    return;
  }
  const std::string& text = single_value(setting);
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, field);
  if (parsed.ec != std::errc() || parsed.ptr != end) {
    const std::optional<double> value = parse_number(text);  // such as 500.0 or 1e3
    if (!value || *value != std::floor(*value) || std::abs(*value) > 0x1p53) {
      refuse("{}: expected a whole number", setting.describe());
    }
    field = static_cast<int64_t>(*value);
  }
  check_range(spec.range, static_cast<double>(field), setting);
}

// No shell expands what a YAML file holds.
void expand_home(std::string& path) {
  const char* home = std::getenv("HOME");
  if (path.starts_with("~/") && home != nullptr) path.replace(0, 1, home);
}

void read(const OptionSpec& spec, const Setting& setting, std::string& field) {
  // The choices are worth naming even to one who gives several.
  std::string text = spec.choices.empty() ? single_value(setting) : setting.text();
  std::string word = lower_case(text);
  const auto is_choice = [&] { return std::ranges::count(spec.choices, word) > 0; };
  const std::optional<bool> truth = parse_boolean(word);
  if (truth && !is_choice()) word = *truth ? "true" : "false";
  for (const ChoiceSynonym& synonym : choice_synonyms()) {
    if (synonym.key == spec.name && has_word(synonym.spellings, word)) text = word = synonym.choice;
  }
  const bool takes_counts = spec.form == OptionForm::ChoiceOrCount;
  if (takes_counts && parse_number(text)) {
    int64_t count = 0;
    read({{.range = kCount}}, setting, count);
    text = std::to_string(count);
  } else if (!spec.choices.empty()) {
    if (!is_choice()) {
      refuse("{}: expected {}one of {}", setting.describe(), takes_counts ? "a number, or " : "",
             fmt::join(spec.choices, ", "));
    }
    text = word;
  }
  field = text;
  if (spec.form == OptionForm::File) expand_home(field);
}

// Quotes and backslashes work as in a shell, but nothing is expanded.
std::vector<std::string> shell_words(const Setting& setting) {
  const std::string& text = single_value(setting);
  std::vector<std::string> words;
  bool is_between_words = true;
  char quote = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    const bool is_gap = quote == 0 && data::is_space(c);
    if (std::exchange(is_between_words, is_gap) && !is_gap) words.emplace_back();
    if (is_gap) continue;
    const bool escapes =
        c == '\\' && at + 1 < text.size() &&
        (quote == 0 || (quote == '"' && contains(R"("\$`)", text.substr(at + 1, 1))));
    if (escapes) {
      words.back() += text[++at];
    } else if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) refuse("{}: a quote is not closed", setting.describe());
  return words;
}

// Commas and spaces are part of such a text, so a flag gives several as JSON.
std::vector<std::string> read_texts(const Setting& setting) {
  std::vector<std::string> texts = setting.values;
  if (!setting.is_list && texts.front().starts_with("[\"")) {
    const auto list = Json::parse(texts.front(), setting.describe()).as<std::vector<std::string>>();
    if (!list) refuse("{}: expected a list of strings", setting.describe());
    texts = *list;
  }
  if (std::ranges::any_of(texts, &std::string::empty))
    refuse("{}: no string may be empty", setting.describe());
  return texts;
}

void read(const OptionSpec& spec, const Setting& setting, std::vector<std::string>& field) {
  if (spec.form == OptionForm::Texts) {
    field = read_texts(setting);
    return;
  }
  field = setting.values;
  if (spec.form == OptionForm::Words) {
    if (!setting.is_list) field = shell_words(setting);
    std::ranges::for_each(field, expand_home);
    return;
  }
  const bool are_files = spec.form == OptionForm::Files;
  if (!setting.is_list && !(are_files && data::is_one_pattern(field.front())))
    field = split_words(field.front(), ',');
  if (are_files) std::ranges::for_each(field, expand_home);
  if (spec.choices.empty()) return;
  for (const std::string& item : std::exchange(field, {})) {
    if (item == "none") continue;  // which is how an empty list is written
    Setting one = setting;
    one.values = {item};
    std::string choice;
    read(spec, one, choice);
    if (choice != "none" && std::ranges::count(field, choice) == 0) field.push_back(choice);
  }
}

template <typename T>
void read(const OptionSpec& spec, const Setting& setting, std::optional<T>& field) {
  field.reset();
  const std::string word = lower_case(single_value(setting));
  if (word != "none" && word != "null") read(spec, setting, field.emplace());
}

std::string text_of(bool value) { return value ? "true" : "false"; }
std::string text_of(int64_t value) { return std::to_string(value); }

std::string text_of(double value) {
  std::string text = fmt::format("{}", value);
  // YAML 1.1 readers take an exponent without a point for a string.
  const size_t exponent = text.find('e');
  if (exponent != std::string::npos && text.find('.') == std::string::npos) {
    text.insert(exponent, ".0");
  }
  return text;
}

std::string text_of(const std::string& value) {
  if (value.empty()) return "null";
  // YAML readers take some bare words for booleans or null, and others for numbers or dates.
  static const Regex kWordOrPath("[A-Za-z/][A-Za-z0-9_./-]*");
  const bool is_bare =
      kWordOrPath.matches_whole(value) && !parse_boolean(value) && lower_case(value) != "null";
  YAML::Emitter yaml;
  yaml << (is_bare ? YAML::Auto : YAML::DoubleQuoted) << value;
  return yaml.c_str();
}

std::string text_of(const std::vector<std::string>& values) {
  std::vector<std::string> items;
  items.reserve(values.size());
  for (const std::string& value : values) items.push_back(value.empty() ? "\"\"" : text_of(value));
  return "[" + join(items) + "]";
}

template <typename T>
std::string text_of(const std::optional<T>& value) {
  return value ? text_of(*value) : "null";
}

template <typename T>
std::string text_in(const T* field) {
  return text_of(*field);
}
std::string text_in(const ChoiceField& field) { return text_of(std::string(field.get())); }

template <typename T>
void copy_value(const T* from, T* to) {
  *to = *from;
}
void copy_value(const ChoiceField& from, const ChoiceField& to) { to.set(from.get()); }

template <typename T>
void read_into(const OptionSpec& spec, const Setting& setting, T* field) {
  read(spec, setting, *field);
}
void read_into(const OptionSpec& spec, const Setting& setting, const ChoiceField& field) {
  std::string word;
  read(spec, setting, word);
  field.set(word);
}

// An objective's key holds a word or a number.
std::string checked_text(const OptionSpec& spec, const Setting& setting) {
  if (spec.is_whole) {
    int64_t count = 0;
    read(spec, setting, count);
    return text_of(count);
  }
  if (spec.choices.empty()) {
    double number = 0;
    read(spec, setting, number);
    return text_of(number);
  }
  std::string word;
  read(spec, setting, word);
  return word;
}

}  // namespace

void store_value(const OptionSpec& spec, const Setting& setting, Options& options) {
  const std::string key(spec.name);
  const bool is_null = setting.values.empty() || (!setting.is_list && setting.values[0].empty());
  if (is_null) {
    options.given.erase(key);
  } else {
    options.given.insert(key);
  }
  if (spec.field == nullptr) {
    options.goal.values.erase(key);
    if (!is_null) options.goal.values[key] = checked_text(as_used(spec, options), setting);
    return;
  }
  Options fresh;
  std::visit(
      [&]<typename Field>(const Field& field) {
        if (is_null) {
          copy_value(std::get<Field>(spec.field(fresh)), field);
        } else {
          read_into(spec, setting, field);
        }
      },
      spec.field(options));
}

std::string value_text(const OptionSpec& spec, const Options& options) {
  if (spec.field != nullptr) {
    const OptionField field = spec.field(const_cast<Options&>(options));
    // Files and choices are written as a list only where there are several.
    const auto* list = std::get_if<std::vector<std::string>*>(&field);
    if (list != nullptr && (*list)->size() < 2) {
      if (spec.form == OptionForm::Files) return text_of(join(**list));
      if (!spec.choices.empty()) return (*list)->empty() ? "none" : (*list)->front();
    }
    return std::visit([](const auto& held) { return text_in(held); }, field);
  }
  const auto given = options.goal.values.find(std::string(spec.name));
  if (given != options.goal.values.end()) return given->second;
  const OptionSpec own = as_used(spec, options);
  return own.by_default.empty() ? "null"
                                : checked_text(own, {.values = {std::string(own.by_default)}});
}

std::string plain_value(const OptionSpec& spec, const Options& options) {
  const YAML::Node value = YAML::Load(value_text(spec, options));
  return value.IsScalar() ? value.Scalar() : "";
}

bool names_file(const OptionSpec& spec, const Options& options) {
  if (spec.form == OptionForm::Files) return value_text(spec, options) != "null";
  return spec.form == OptionForm::File && !has_word("auto none", plain_value(spec, options));
}

}  // namespace shardtune
