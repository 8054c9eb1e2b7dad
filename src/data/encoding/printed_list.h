#pragma once
// A list within a text, as JSON, Python, NumPy or a person writes it.

#include <string_view>
#include <vector>

#include "data/readers/row.h"

namespace shardtune::data {

// Items lie between commas; within brackets that hold none, between spaces. An item in quotes may
// hold either. Within brackets, a bare null, None, NaN or infinity is Null. The rest are Untyped.
std::vector<Cell> printed_items(std::string_view list, bool has_brackets);

}  // namespace shardtune::data
