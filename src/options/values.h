#pragma once
// One option's value, from text and to text.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "options/setting.h"
#include "options/table.h"

namespace shardtune {

// Stores the value in `options`, or the default for null. Refuses a bad one.
void store_value(const OptionSpec& spec, const Setting& setting, Options& options);

// As YAML, which store_value reads back exactly.
std::string value_text(const OptionSpec& spec, const Options& options);
// As a flag would give it; empty if it is unset, or a list.
std::string plain_value(const OptionSpec& spec, const Options& options);
// Whether the value is an input or an output, and not a word that stands for none.
bool names_file(const OptionSpec& spec, const Options& options);

}  // namespace shardtune
