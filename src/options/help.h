#pragma once
// The table of keys, as text for people.

#include <string>

#include "options/usage.h"

namespace shardtune {

// For --help.
std::string options_help(const Usage& usage);

// The reference part of docs/options.md.
std::string options_markdown();

}  // namespace shardtune
