#pragma once
// Reading options as a command does, and showing what they set.

#include "core/text.h"
#include "options/parse.h"
#include "options/usage.h"
#include "support/files.h"

namespace shardtune {

// Without a usage, only the values are checked.
inline Options parse_words(const std::vector<std::string>& words,
                           const std::optional<Usage>& usage = {}) {
  Problems problems;
  const std::vector<Setting> settings = read_settings(words, problems);
  if (usage) return options_for(*usage, settings, problems);
  Options options = make_options(settings, problems);
  problems.refuse_if_any();
  return options;
}

inline Options parse(const std::string& yaml, const std::string& flags = "",
                     const std::optional<Usage>& usage = {}) {
  const test::TemporaryFolder folder;
  std::vector<std::string> words = split_words(flags);
  words.insert(words.begin(), folder.write("run.yaml", yaml));
  return parse_words(words, usage);
}

// The lines of config.yaml that are not at their defaults.
inline std::string changed(const Options& options) {
  std::string text;
  for (const OptionGroup& group : option_groups()) {
    for (const OptionSpec& spec : group.specs) {
      const std::string value = value_text(spec, options);
      if (value != value_text(spec, {}))
        text += fmt::format("{}{}: {}", text.empty() ? "" : "; ", spec.name, value);
    }
  }
  return text;
}

}  // namespace shardtune
