#pragma once
// A conversation's JSON, checked and turned into the values that a template expects.

#include <string_view>

#include "text/value.h"

namespace shardtune::text {

// Keys that are null, as tables give them, are dropped, except for the content. A call's
// arguments are parsed if they are a JSON string, since templates would encode them again.
Items read_messages(std::string_view json);

// A list of objects, or none. The list, or each tool, may be a JSON string.
Value read_tools(std::string_view json);

}  // namespace shardtune::text
