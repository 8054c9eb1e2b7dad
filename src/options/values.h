#pragma once
// One option's value, from text and to text.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "options/table.h"

namespace shardtune {

// A key and its value as the user wrote them.
struct Setting {
  std::string key;
  std::vector<std::string> values;  // none for null
  bool is_list = false;
  std::string origin;      // such as "run.yaml:3", or "command line"
  bool overrides = false;  // a flag, which wins over the file

  // "run.yaml:3: lora_r: 8", for messages.
  std::string describe() const;
};

std::optional<bool> parse_boolean(std::string_view text);
std::optional<double> parse_number(std::string_view text);

// Stores the value in `options`, or the default for null. Refuses a bad one.
void store_value(const OptionSpec& spec, const Setting& setting, Options& options);

// As YAML, which store_value reads back exactly.
std::string value_text(const OptionSpec& spec, const Options& options);
// As a flag would give it; empty if it is unset, or a list.
std::string plain_value(const OptionSpec& spec, const Options& options);

}  // namespace shardtune
