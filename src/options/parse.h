#pragma once
// Options from a YAML file and flags, and back to YAML.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "options/options.h"
#include "options/values.h"

namespace shardtune {

// The settings of a flat YAML document. `name` is for messages.
std::vector<Setting> read_yaml_settings(const std::string& text, const std::string& name);
// The same from a file, in any of the encodings that data may have.
std::vector<Setting> read_yaml_file(const std::string& path);

bool names_yaml_file(std::string_view word);

struct CommandLine {
  std::vector<Setting> flags;
  std::vector<std::string> words;  // the arguments that are not flags
};
CommandLine split_command_line(std::span<const std::string> arguments);

// Translates other spellings and checks every value. Refuses unknown keys, and settings that
// disagree unless one overrides the other. Those that override come last.
Options make_options(const std::vector<Setting>& settings);

// An optional YAML file, and the flags that override it.
Options parse_options(std::span<const std::string> arguments);

// A run's config.yaml.
std::string options_to_yaml(const Options& options);
Options options_from_yaml(const std::string& text, const std::string& name);

// A line such as "lora_r: 8, was 16" for each key that shapes the result and differs.
std::vector<std::string> differences_in_result(const Options& before, const Options& now);

}  // namespace shardtune
