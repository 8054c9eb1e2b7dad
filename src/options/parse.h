#pragma once
// Options from a YAML file and flags, and back to YAML.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "options/options.h"
#include "options/problems.h"
#include "options/values.h"

namespace shardtune {

// The settings of a YAML document. `name` is for messages.
std::vector<Setting> read_yaml_settings(const std::string& text, const std::string& name);
// The same from a file, in any of the encodings that data may have.
std::vector<Setting> read_yaml_file(const std::string& path);

bool names_yaml_file(std::string_view word);

struct CommandLine {
  std::vector<Setting> flags;
  std::vector<std::string> words;  // the arguments that are not flags
};
CommandLine split_command_line(std::span<const std::string> arguments, Problems& problems);

// The settings of an optional YAML file, then the flags that override it.
std::vector<Setting> read_settings(std::span<const std::string> arguments, Problems& problems);

// Translates other spellings and checks every value. Unknown keys are problems, and so are settings
// that disagree unless one overrides the other. Commands call options_for, in usage.h.
Options make_options(std::vector<Setting> settings, Problems& problems);

// A run's config.yaml.
std::string options_to_yaml(const Options& options);
// The same with the keys of single commands too, for ranks to compare.
std::string all_options_text(const Options& options);
Options options_from_yaml(const std::string& text, const std::string& name);

// A line such as "lora_r: 8, was 16" for each key that shapes the result and differs.
std::vector<std::string> differences_in_result(const Options& before, const Options& now);

}  // namespace shardtune
