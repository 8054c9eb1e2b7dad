#pragma once
// Python's operators on values, with Jinja's rules for what is undefined.

#include <string_view>

#include "text/value.h"

namespace shardtune::text::jinja {

// + - * / // % ** and ~.
Value apply_binary(std::string_view name, const Value& left, const Value& right);
// == != < <= > >= in, and "not in".
bool compare(std::string_view name, const Value& left, const Value& right);
bool is_less(const Value& left, const Value& right);

// object.name and object[index]. What is missing is undefined.
Value get_attribute(const Value& object, const std::string& name);
Value get_item(const Value& object, const Value& index);
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

// What a loop goes over: a list's items, a dict's keys, a string's characters, or nothing.
Items iterate(const Value& value);
int64_t length_of(const Value& value);

}  // namespace shardtune::text::jinja
