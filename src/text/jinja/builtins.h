#pragma once
// The filters, tests, methods and functions that templates can call. Each entry point refuses a
// name that it lacks, by that name.

#include <ctime>
#include <string>
#include <string_view>
#include <vector>

#include "text/value.h"

namespace shardtune::text::jinja {

struct Arguments {
  Items positional;
  Entries named;

  // One value for each parameter, undefined where none is given. Refuses any other argument.
  Items bind(const std::vector<std::string_view>& parameters) const;
};

Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments);
bool apply_test(const std::string& name, const Value& subject, const Arguments& arguments);
Value call_method(const std::string& name, const Value& object, const Arguments& arguments);

bool is_global_function(std::string_view name);
Value call_global_function(std::string_view name, const Arguments& arguments, const std::tm& today);

}  // namespace shardtune::text::jinja
