// Python's methods of strings and dicts.

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "text/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/unicode.h"

namespace shardtune::text::jinja {
namespace {

Value strip(std::string_view name, std::string_view text, const Value& chars) {
  const auto strips = [&](char32_t code) {
    if (!chars.is_set()) return is_python_space(code);
    std::string letter;
    append_utf8(letter, code);
    Budget::spend(chars.string().size() + kStepCost);
    return chars.string().find(letter) != kNowhere;
  };
  if (name != "rstrip") text = strip_left(text, strips);
  if (name != "lstrip") text = strip_right(text, strips);
  return Value(text);
}

// `limit` is the most cuts to make, if it is not negative.
Items split(std::string_view text, const Value& separator, const Value& limit) {
  int64_t cuts = limit.is_set() && limit.integer() >= 0 ? limit.integer() : INT64_MAX;
  Items parts;
  if (!separator.is_set()) {
    while (!(text = strip_left(text, is_python_space)).empty()) {
      const auto in_word = [&](char32_t code) { return cuts <= 0 || !is_python_space(code); };
      const std::string_view rest = strip_left(text, in_word);
      parts.emplace_back(text.substr(0, text.size() - rest.size()));
      text = rest;
      --cuts;
    }
    return parts;
  }
  if (separator.string().empty()) refuse("an empty separator is not supported");
  for (size_t at = 0; cuts-- > 0 && (at = find_text(text, separator.string())) != kNowhere;) {
    parts.emplace_back(text.substr(0, at));
    text.remove_prefix(at + separator.string().size());
  }
  parts.emplace_back(text);
  return parts;
}

Value reversed(const Value& sequence) {
  return get_slice(sequence, Value::none(), Value::none(), Value(int64_t{-1}));
}

Value split_from_right(const Value& text, const Value& separator, const Value& limit) {
  Items parts =
      split(reversed(text).string(), separator.is_set() ? reversed(separator) : separator, limit);
  for (Value& part : parts) part = reversed(part);
  return reversed(Value(std::move(parts)));
}

Value split_lines(std::string_view text) {
  const auto in_line = [](char32_t code) {
    return (code < '\n' || code > '\r') && (code < 0x1C || code > 0x1E) && code != 0x85 &&
           code != 0x2028 && code != 0x2029;
  };
  Items lines;
  while (!text.empty()) {
    const std::string_view rest = strip_left(text, in_line);
    lines.emplace_back(text.substr(0, text.size() - rest.size()));
    text = rest.substr(rest.empty() ? 0 : rest.starts_with("\r\n") ? 2 : char_at(rest, 0).size);
  }
  return Value(std::move(lines));
}

Value join(std::string_view separator, const Items& parts) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) append(text, separator);
    append(text, parts[i].string());
  }
  return Value(std::move(text));
}

// Each run of letters starts with a capital.
Value title(const Value& text) {
  std::string titled;
  bool in_word = false;
  for (const Value& letter : iterate(text)) {
    const std::string lower = to_lower(letter.string());
    const std::string upper = to_upper(letter.string());
    titled += in_word ? lower : upper;
    in_word = lower != upper;
  }
  return Value(std::move(titled));
}

Value format(const Value& pattern, const Arguments& arguments) {
  const Items parts = split(pattern.string(), Value("{}"), {});
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].string().find_first_of("{}") != kNowhere) {
      refuse("the method 'format' is supported only with empty braces");
    }
    if (i > arguments.positional.size()) refuse("format has too few arguments");
    if (i > 0) append(text, to_text(arguments.positional[i - 1]));
    append(text, parts[i].string());
  }
  return Value(std::move(text));
}

Value search(std::string_view name, std::string_view text, const Value& sought) {
  if (name == "count") return Value(std::ssize(split(text, sought, {})) - 1);
  if (name == "find") {
    const size_t at = find_text(text, sought.string());
    return Value(at == kNowhere ? -1 : static_cast<int64_t>(count_chars(text.substr(0, at))));
  }
  const Items ends = sought.is(Value::Kind::Tuple) ? sought.items() : Items{sought};
  return Value(std::any_of(ends.begin(), ends.end(), [&](const Value& end) {
    Budget::spend(end.string().size() + kStepCost);
    return name == "startswith" ? text.starts_with(end.string()) : text.ends_with(end.string());
  }));
}

Value string_method(const std::string& name, const Value& object, const Arguments& arguments) {
  const std::string_view text = object.string();
  Budget::spend(text.size());
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    return strip(name, text, arguments.bind({"chars"})[0]);
  }
  if (name == "startswith" || name == "endswith" || name == "find" || name == "count") {
    return search(name, text, arguments.bind({"sub"})[0]);
  }
  if (name == "split" || name == "rsplit") {
    const Items given = arguments.bind({"sep", "maxsplit"});
    return name == "split" ? Value(split(text, given[0], given[1]))
                           : split_from_right(object, given[0], given[1]);
  }
  if (name == "replace") {
    const Items given = arguments.bind({"old", "new", "count"});
    if (!given[0].is_string()) given[0].refuse_as("a string");
    return join(given[1].string(), split(text, given[0], given[2]));
  }
  if (name == "join") return join(text, iterate(arguments.bind({"iterable"})[0]));
  if (name == "format") return format(object, arguments);
  if (arguments.positional.empty() && arguments.named.empty()) {
    if (name == "splitlines") return split_lines(text);
    if (name == "lower") return Value(to_lower(text));
    if (name == "upper") return Value(to_upper(text));
    if (name == "title") return title(object);
    const size_t first = text.empty() ? 0 : char_at(text, 0).size;
    if (name == "capitalize") {
      return Value(to_upper(text.substr(0, first)) + to_lower(text.substr(first)));
    }
  }
  refuse("the string method '{}' is not supported", name);
}

}  // namespace

Value call_method(const std::string& name, const Value& object, const Arguments& arguments) {
  if (object.is_string()) return string_method(name, object, arguments);
  if (!object.is_defined()) object.refuse_as("a value");
  if (object.is_dict() && name == "get") {
    const Items given = arguments.bind({"key", "default"});
    if (const Value* entry = object.find(given[0])) return *entry;
    return arguments.positional.size() > 1 ? given[1] : Value::none();
  }
  if (object.is_dict() && (name == "items" || name == "keys" || name == "values")) {
    Items items;
    for (const auto& [key, value] : object.entries()) {
      items.push_back(name == "keys"     ? key
                      : name == "values" ? value
                                         : Value(Items{key, value}, Value::Kind::Tuple));
    }
    return Value(std::move(items));
  }
  refuse("the method '{}' of {} is not supported", name, describe(object.kind()));
}

}  // namespace shardtune::text::jinja
