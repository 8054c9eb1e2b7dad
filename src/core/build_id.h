#pragma once

#include <string>

namespace shardtune {

// The linker's hash of the file that holds this code: the program, or the library in another's.
std::string build_id();

}  // namespace shardtune
