// Jinja's filters, and the tojson of transformers.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "core/error.h"
#include "text/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/unicode.h"

namespace shardtune::text::jinja {
namespace {

using Kind = Value::Kind;

struct Call {
  const std::string& name;
  const Value& subject;
  const Arguments& arguments;

  Items bind(const std::vector<std::string_view>& parameters) const {
    return arguments.bind(parameters);
  }
};

Value generator(Items items) { return Value(std::move(items), Kind::Generator); }

// Follows a path such as "function.name". With none, gives the item itself.
Value follow(Value item, const Value& path, const Value& otherwise = {}) {
  const auto step = [&](const Value& key) {
    const Value next = get_item(item, key);
    return next.is_defined() || !otherwise.is_set() ? next : otherwise;
  };
  if (!path.is_string()) return path.is_set() ? step(path) : item;
  for (const Value& part : iterate(call_method("split", path, {{Value(".")}}))) {
    const std::string& key = part.string();
    int64_t index = 0;
    const auto read = std::from_chars(key.data(), key.data() + key.size(), index);
    const bool is_index = read.ec == std::errc() && read.ptr == key.data() + key.size();
    item = step(is_index ? Value(index) : part);
  }
  return item;
}

// What an item is ordered by, and then the item.
Entries with_keys(const Items& items, const Value& path, const Value& case_sensitive) {
  Entries keyed;
  for (const Value& item : items) {
    const Value key = follow(item, path);
    const bool folded = key.is_string() && !case_sensitive.is_true();
    keyed.emplace_back(folded ? Value(to_lower(key.string())) : key, item);
  }
  return keyed;
}

Items sorted(Entries keyed, bool reverse) {
  std::stable_sort(keyed.begin(), keyed.end(), [&](const auto& a, const auto& b) {
    return reverse ? is_less(b.first, a.first) : is_less(a.first, b.first);
  });
  Items items;
  for (const auto& entry : keyed) items.push_back(entry.second);
  return items;
}

Value sort(const Call& call) {
  const Items given = call.bind({"reverse", "case_sensitive", "attribute"});
  return Value(sorted(with_keys(iterate(call.subject), given[2], given[1]), given[0].is_true()));
}

Value dictsort(const Call& call) {
  const Items given = call.bind({"case_sensitive", "by", "reverse"});
  const Value pairs = call_method("items", call.subject, {});
  const Value place(int64_t{given[1] == "value" ? 1 : 0});
  return Value(sorted(with_keys(pairs.items(), place, given[0]), given[2].is_true()));
}

Value min_or_max(const Call& call) {
  const Items given = call.bind({"case_sensitive", "attribute"});
  const Items items =
      sorted(with_keys(iterate(call.subject), given[1], given[0]), call.name == "max");
  return items.empty() ? Value() : items.front();
}

Value unique(const Call& call) {
  const Items given = call.bind({"case_sensitive", "attribute"});
  Items seen;
  Items items;
  for (const auto& [key, item] : with_keys(iterate(call.subject), given[1], given[0])) {
    if (std::find(seen.begin(), seen.end(), key) != seen.end()) continue;
    seen.push_back(key);
    items.push_back(item);
  }
  return generator(std::move(items));
}

// The arguments after the first `count`, for the filter or test that those name.
Arguments arguments_after(const Call& call, ptrdiff_t count) {
  const Items& given = call.arguments.positional;
  return {Items(given.begin() + std::min(count, std::ssize(given)), given.end()),
          call.arguments.named};
}

// select, reject, selectattr and rejectattr.
Value select(const Call& call) {
  const Items& given = call.arguments.positional;
  const ptrdiff_t test = call.name.ends_with("attr") ? 1 : 0;
  if (std::ssize(given) < test) refuse("{} needs an attribute", call.name);
  const Arguments rest = arguments_after(call, test + 1);
  Items kept;
  for (const Value& item : call.subject.is_true() ? iterate(call.subject) : Items()) {
    const Value tested = test == 1 ? follow(item, given[0]) : item;
    const bool passes = std::ssize(given) > test ? apply_test(given[test].string(), tested, rest)
                                                 : tested.is_true();
    if (passes == call.name.starts_with("select")) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value map(const Call& call) {
  Items items = call.subject.is_true() ? iterate(call.subject) : Items();
  if (call.arguments.positional.empty()) {
    const Items given = call.bind({"attribute", "default"});
    for (Value& item : items) item = follow(item, given[0], given[1]);
  } else {
    const std::string& filter = call.arguments.positional[0].string();
    if (filter == "map") refuse("mapping the filter 'map' is not supported");
    const Arguments rest = arguments_after(call, 1);
    for (Value& item : items) item = apply_filter(filter, item, rest);
  }
  return generator(std::move(items));
}

Value join(const Call& call) {
  const Items given = call.bind({"d", "attribute"});
  Items parts = iterate(call.subject);
  for (Value& part : parts) part = Value(to_text(follow(part, given[1])));
  return call_method("join", Value(to_text(given[0])), {{Value(std::move(parts))}});
}

Value sum(const Call& call) {
  const Items given = call.bind({"attribute", "start"});
  Value total = given[1].is_defined() ? given[1] : Value(int64_t{0});
  for (const Value& item : iterate(call.subject)) {
    total = apply_binary("+", total, follow(item, given[0]));
  }
  return total;
}

Value first_or_last(const Call& call) {
  const Items items = iterate(call.subject);
  return items.empty() ? Value() : call.name == "first" ? items.front() : items.back();
}

Value reverse(const Call& call) {
  Items items = iterate(call.subject);
  std::reverse(items.begin(), items.end());
  const Value reversed = generator(std::move(items));
  return call.subject.is_string() ? call_method("join", Value(""), {{reversed}}) : reversed;
}

Value items(const Call& call) {
  if (!call.subject.is_defined()) return generator({});
  if (!call.subject.is_dict()) call.subject.refuse_as("an object");
  return generator(call_method("items", call.subject, {}).items());
}

Value use_default(const Call& call) {
  const Items given = call.bind({"default_value", "boolean"});
  if (given[1].is_true() ? call.subject.is_true() : call.subject.is_defined()) return call.subject;
  return call.arguments.positional.empty() && !given[0].is_defined() ? Value("") : given[0];
}

// A count of spaces, or the text itself.
std::string indentation(const Value& width) {
  return (width.is_string() ? width : apply_binary("*", Value(" "), width)).string();
}

Value indent(const Call& call) {
  const Items given = call.bind({"width", "first", "blank"});
  const std::string prefix = given[0].is_defined() ? indentation(given[0]) : "    ";
  const Items lines = iterate(call_method("splitlines", Value(call.subject.string() + "\n"), {}));
  std::string text;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) text += '\n';
    if (i == 0 ? given[1].is_true() : lines[i].is_true() || given[2].is_true())
      append(text, prefix);
    text += lines[i].string();
  }
  return Value(std::move(text));
}

Value tojson(const Call& call) {
  const Items given = call.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.sort_keys = given[3].is_true(), .ensure_ascii = given[0].is_true()};
  if (given[1].is_set()) {
    style.indent = indentation(given[1]);
    style.item_separator.pop_back();  // no space ends a line
  }
  if (given[2].is_set()) {
    style.item_separator = get_item(given[2], Value(int64_t{0})).string();
    style.key_separator = get_item(given[2], Value(int64_t{1})).string();
  }
  return Value(to_json(call.subject, style));
}

// int and float.
Value to_number(const Call& call) {
  Value otherwise = call.bind({"default"})[0];
  const Value& subject = call.subject;
  const bool to_integer = call.name == "int";
  if (!subject.is_defined() || subject.is(Kind::HugeInteger)) subject.refuse_as("a number");
  if (to_integer && subject.is_integer()) return Value(subject.integer());
  double number = subject.is_number() ? subject.number() : 0;
  bool is_read = subject.is_number();
  if (subject.is_string()) {
    const std::string digits = call_method("strip", subject, {}).string();
    const auto read = [&](auto& result) {
      const char* end = digits.data() + digits.size();
      const auto last = std::from_chars(digits.data() + (digits[0] == '+' ? 1 : 0), end, result);
      return last.ec == std::errc() && last.ptr == end;
    };
    if (int64_t integer = 0; to_integer && read(integer)) return Value(integer);
    is_read = read(number);
  }
  if (!is_read && otherwise.is_defined()) return otherwise;
  if (!is_read) number = 0;
  if (!to_integer) return Value(number);
  if (!(std::abs(number) < 0x1p63)) refuse("integers over 64 bits are not supported");
  return Value(static_cast<int64_t>(number));
}

// Unlike Python's method, it starts words only after spaces, hyphens and brackets.
Value title(const Call& call) {
  std::string text;
  bool starts_word = true;
  for (const Value& value : iterate(Value(to_text(call.subject)))) {
    const std::string& letter = value.string();
    text += starts_word ? to_upper(letter) : to_lower(letter);
    starts_word = is_python_space(char_at(letter, 0).code) || letter.find_first_of("-({[<") == 0;
  }
  return Value(std::move(text));
}

Value string_method(const Call& call) {
  return call_method(call.name == "trim" ? "strip" : call.name, Value(to_text(call.subject)),
                     call.arguments);
}

Value absolute(const Call& call) {
  return apply_binary("*", call.subject, Value(int64_t{call.subject.number() < 0 ? -1 : 1}));
}
Value length(const Call& call) { return Value(length_of(call.subject)); }
Value list(const Call& call) { return Value(iterate(call.subject)); }
Value string(const Call& call) { return Value(to_text(call.subject)); }

}  // namespace

Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments) {
  static const std::map<std::string_view, Value (*)(const Call&)> kFilters = {
      {"abs", absolute},
      {"capitalize", string_method},
      {"count", length},
      {"d", use_default},
      {"default", use_default},
      {"dictsort", dictsort},
      {"first", first_or_last},
      {"float", to_number},
      {"indent", indent},
      {"int", to_number},
      {"items", items},
      {"join", join},
      {"last", first_or_last},
      {"length", length},
      {"list", list},
      {"lower", string_method},
      {"map", map},
      {"max", min_or_max},
      {"min", min_or_max},
      {"reject", select},
      {"rejectattr", select},
      {"replace", string_method},
      {"reverse", reverse},
      {"safe", string},
      {"select", select},
      {"selectattr", select},
      {"sort", sort},
      {"string", string},
      {"sum", sum},
      {"title", title},
      {"tojson", tojson},
      {"trim", string_method},
      {"unique", unique},
      {"upper", string_method}};
  const auto filter = kFilters.find(name);
  if (filter == kFilters.end()) refuse("the filter '{}' is not supported", name);
  Budget::spend(arguments.positional.size() + arguments.named.size() + 1, kStepCost);
  return filter->second({name, subject, arguments});
}

}  // namespace shardtune::text::jinja
