#pragma once
// The one table of keys. Parsing, --help, docs/options.md, config.yaml and the check on resuming
// all come from it.

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/key.h"
#include "options/options.h"

namespace shardtune {

// A field that holds one of some words, whatever its type.
struct ChoiceField {
  std::function<std::string_view()> get;
  std::function<void(std::string_view)> set;
};

using OptionField = std::variant<bool*, int64_t*, double*, std::string*, std::optional<bool>*,
                                 std::optional<int64_t>*, std::optional<double>*,
                                 std::vector<std::string>*, ChoiceField>;

enum class OptionForm : uint8_t { Plain, File, Files, Words, Texts, Bytes, ChoiceOrCount };

struct OptionSpec : Key {
  // Null for a key that objectives bring, whose value is kept as text in ObjectiveSettings::values.
  OptionField (*field)(Options&) = nullptr;
  OptionForm form = OptionForm::Plain;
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
// These keys shape the result of a run that learns from its own samples, and of no other.
inline constexpr std::string_view kSamplingGroup = "sampling";

std::span<const OptionGroup> option_groups();
// Null for a key that is not in the table.
const OptionSpec* find_option(std::string_view key);

// Whether a run with these options has the key. An objective's keys belong to its runs alone.
bool is_in_use(const OptionSpec& spec, const Options& options);
// Objectives that share a key may each have their own default and values for it.
OptionSpec as_used(const OptionSpec& spec, const Options& options);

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

// Keys of other tools that are accepted when they ask for what happens anyway.
struct FixedSetting {
  std::string_view keys;      // separated by spaces; one may end in *
  std::string_view accepted;  // in lower case, separated by spaces; empty for any value
  std::string_view reason;    // why other values are refused, or why none matters
};
inline constexpr std::string_view kUnset = "null";
std::span<const FixedSetting> fixed_settings();

}  // namespace shardtune
