#pragma once
// Reading JSON into values, as Python does: keys keep their order, and integers stay integers.

#include <string_view>

#include "core/files.h"
#include "text/value.h"

namespace shardtune::text {

// Refuses anything that is not JSON, with the place and the cause.
Value parse_json(std::string_view json);

// An empty object if the file does not exist. Python's NaN and Infinity are read as none. Refusals
// name the file.
Value read_json_object(const Path& path);

}  // namespace shardtune::text
