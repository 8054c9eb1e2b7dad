#pragma once
// The one table of keys. Parsing, --help, docs/options.md, config.yaml and the check on resuming
// all come from it.

#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "options/options.h"

namespace shardtune {

using OptionField =
    std::variant<bool Options::*, int64_t Options::*, double Options::*, std::string Options::*,
                 std::optional<bool> Options::*, std::optional<int64_t> Options::*,
                 std::optional<double> Options::*, std::vector<std::string> Options::*>;

struct OptionRange {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  bool excludes_low = false;
  bool excludes_high = false;
};

enum class OptionForm : uint8_t { Plain, File, Bytes };

struct OptionSpec {
  std::string_view key;
  OptionField field;
  std::string_view meaning;
  std::string_view choices;  // separated by spaces
  OptionRange range;
  OptionForm form = OptionForm::Plain;
  std::string_view shown_default;  // where the field's first value does not say it all
  // A change to it makes another run, so resuming refuses it. Files are compared by content.
  bool shapes_result = false;
};

struct OptionGroup {
  std::string_view name;
  std::string_view title;
  std::vector<OptionSpec> specs;
};

// The group of keys that only some commands read, and that config.yaml leaves out.
inline constexpr std::string_view kCommandGroup = "command";

std::span<const OptionGroup> option_groups();
// Null for a key that is not in the table.
const OptionSpec* find_option(std::string_view key);

// The table lists a key's choices in the order of the enumeration that they stand for.
int index_of_choice(std::string_view key, const std::string& choice);
template <typename Enum>
Enum choice_of(std::string_view key, const std::string& choice) {
  return static_cast<Enum>(index_of_choice(key, choice));
}

// A key's name in another tool.
struct Synonym {
  std::string_view spelling;
  std::string_view key;
};
std::span<const Synonym> key_synonyms();

// A choice's name in another tool.
struct ChoiceSynonym {
  std::string_view key;
  std::string_view spellings;  // in lower case, separated by spaces
  std::string_view choice;
};
std::span<const ChoiceSynonym> choice_synonyms();

// A key of another tool that is accepted when it asks for what happens anyway.
struct FixedSetting {
  std::string_view key;
  std::string_view accepted;  // in lower case, separated by spaces; empty for any value
  std::string_view reason;    // why other values are refused, or why none matters
};
std::span<const FixedSetting> fixed_settings();

}  // namespace shardtune
