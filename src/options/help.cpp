#include "options/help.h"

#include <fmt/ranges.h>

#include <fmt/core.h>

#include "core/text.h"
#include "options/values.h"

namespace shardtune {
namespace {

constexpr size_t kHelpWidth = 100;
constexpr size_t kHelpIndent = 6;

std::string code_words(std::string_view words) {
  return "`" + join(split_words(words), "`, `") + "`";
}

// Empty where the key is unset by default.
std::string default_of(const OptionSpec& spec) {
  if (spec.field != nullptr && !spec.by_default.empty()) return std::string(spec.by_default);
  std::string text = value_text(spec, Options());
  std::erase_if(text, [](char c) { return c == '[' || c == ']' || c == '"'; });
  return text.empty() || text == "null" ? "" : "`" + text + "`";
}

// A key that belongs to some objectives names them.
std::string meaning_of(const OptionSpec& spec) {
  std::vector<std::string_view> users;
  std::string variants;
  for (const std::string_view objective : objective_names()) {
    const Options options{.goal = {.objective = std::string(objective)}};
    if (!is_in_use(spec, options)) continue;
    if (const OptionSpec own = as_used(spec, options); own.meaning != spec.meaning) {
      variants += fmt::format(" With `{}` it is `{}` unless set: {}", objective, own.by_default,
                              own.meaning);
    } else {
      users.push_back(objective);
    }
  }
  if (users.size() == objective_names().size()) return std::string(spec.meaning);
  return fmt::format("{} For `{}`.{}", spec.meaning, fmt::join(users, "`, `"), variants);
}

std::string wrapped(std::string text) {
  std::erase(text, '`');
  std::string lines;
  size_t column = kHelpWidth;
  for (const std::string& word : split_words(text)) {
    const bool breaks = column + 1 + word.size() > kHelpWidth;
    lines += (breaks ? "\n" + std::string(kHelpIndent, ' ') : " ") + word;
    column = (breaks ? kHelpIndent : column + 1) + word.size();
  }
  return lines;
}

std::string help_entry(const OptionSpec& spec) {
  std::string entry = fmt::format("  --{}", spec.name);
  if (!spec.choices.empty()) entry += fmt::format(" {}", fmt::join(spec.choices, "|"));
  if (spec.form == OptionForm::ChoiceOrCount) entry += "|N";
  const std::string initial = default_of(spec);
  return entry + wrapped(meaning_of(spec) + (initial.empty() ? "" : " Default: " + initial + ".")) +
         "\n";
}

}  // namespace

std::string options_help(const Usage& usage) {
  std::string help;
  for (const OptionGroup& group : option_groups()) {
    std::string entries;
    for (const OptionSpec& spec : group.specs) {
      if (usage.reads(spec.name)) entries += help_entry(spec);
    }
    if (entries.empty()) continue;
    if (group.name == kCommandGroup) {
      help.insert(0, "\nFor this command:\n" + entries);
    } else {
      help += fmt::format("\n{}:\n{}", group.title, entries);
    }
  }
  return help;
}

std::string options_markdown() {
  std::string page;
  for (const OptionGroup& group : option_groups()) {
    page += fmt::format("## {}\n\n| key | default | meaning |\n|---|---|---|\n", group.title);
    for (const OptionSpec& spec : group.specs) {
      page += fmt::format(
          "| `{}` | {} | {}{} |\n", spec.name, default_of(spec), meaning_of(spec),
          spec.choices.empty()
              ? ""
              : fmt::format(" {} of `{}`.",
                            spec.form == OptionForm::ChoiceOrCount ? "A number, or one" : "One",
                            fmt::join(spec.choices, "`, `")));
    }
    page += "\n";
  }
  page += "## Other names\n\n| written | read as |\n|---|---|\n";
  for (const Synonym& synonym : key_synonyms())
    page += fmt::format("| `{}` | `{}` |\n", synonym.spelling, synonym.key);
  for (const ChoiceSynonym& synonym : choice_synonyms()) {
    page += fmt::format("| `{}`: {} | `{}` |\n", synonym.key, code_words(synonym.spellings),
                        synonym.choice);
  }
  page += "\n## Accepted, with no effect\n\n| key | values | why |\n|---|---|---|\n";
  for (const FixedSetting& fixed : fixed_settings()) {
    page += fmt::format("| {} | {} | {} |\n", code_words(fixed.keys),
                        fixed.accepted.empty() ? "any" : code_words(fixed.accepted), fixed.reason);
  }
  return page;
}

}  // namespace shardtune
