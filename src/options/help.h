#pragma once
// The table of keys, as text for people.

#include <string>
#include <string_view>

namespace shardtune {

// For --help. `keys` names keys and whole groups, separated by spaces.
std::string options_help(std::string_view keys);

// The reference part of docs/options.md.
std::string options_markdown();

}  // namespace shardtune
