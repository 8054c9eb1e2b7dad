#pragma once
// Small operations on JSON text. They keep simdjson in one source file.

#include <string>
#include <string_view>
#include <vector>

#include "data/readers/row.h"

namespace shardtune::data {

// Both refuse anything else, and broken JSON. Python's NaN and Infinity count as null.
std::vector<Cell> json_members(std::string_view object);
std::vector<Cell> json_elements(std::string_view list);

std::string json_of(const Cell& cell);

// Where the value that starts `text` ends, by its quotes and brackets alone; npos if it goes on.
size_t json_value_end(std::string_view text);

}  // namespace shardtune::data
