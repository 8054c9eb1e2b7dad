// Global functions, and the tests that follow "is".

#include <algorithm>
#include <array>

#include "core/error.h"
#include "text/budget.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/unicode.h"

namespace shardtune::text::jinja {
namespace {

using Kind = Value::Kind;

Value range(const Arguments& arguments) {
  constexpr size_t kMaxItems = 100'000;  // as in Jinja's sandbox
  const Items given = arguments.bind({"start", "stop", "step"});
  const bool has_start = arguments.positional.size() > 1;
  const int64_t stop = given[has_start ? 1 : 0].integer();
  const int64_t step = given[2].is_defined() ? given[2].integer() : 1;
  if (step == 0) refuse("a range's step cannot be zero");
  Items items;
  for (int64_t i = has_start ? given[0].integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxItems) refuse("a range has over {} items", kMaxItems);
    items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value(std::move(items));
}

Value make_dict(const Arguments& arguments, Kind kind) {
  const Value source = Arguments{arguments.positional}.bind({"source"})[0];
  Entries entries = source.is_dict() ? source.entries() : Entries();
  for (const Value& pair : source.is_dict() ? Items() : iterate(source)) {
    if (pair.items().size() != 2) refuse("a dict is made of pairs");
    entries.emplace_back(pair.items()[0], pair.items()[1]);
  }
  entries.insert(entries.end(), arguments.named.begin(), arguments.named.end());
  return Value(std::move(entries), kind);
}

Value format_date(const std::string& format, const std::tm& today) {
  std::array<char, 256> text{};
  Budget::spend(format.size() + text.size());
  const size_t size = std::strftime(text.data(), text.size(), format.c_str(), &today);
  if (size == 0 && !format.empty()) refuse("the date format '{}' is not supported", format);
  return Value(repair_utf8({text.data(), size}));
}

std::optional<bool> test_kind(std::string_view name, const Value& subject) {
  if (name == "defined") return subject.is_defined();
  if (name == "undefined") return !subject.is_defined();
  if (name == "none") return subject.is(Kind::None);
  if (name == "boolean") return subject.is(Kind::Bool);
  if (name == "true") return subject.is(Kind::Bool) && subject.is_true();
  if (name == "false") return subject.is(Kind::Bool) && !subject.is_true();
  if (name == "integer") return subject.is(Kind::Integer) || subject.is(Kind::HugeInteger);
  if (name == "float") return subject.is(Kind::Float);
  if (name == "number") return subject.is_number() || subject.is(Kind::HugeInteger);
  if (name == "string") return subject.is_string();
  if (name == "mapping") return subject.is_dict();
  if (name == "callable") return subject.is(Kind::Function) || !subject.is_defined();
  const bool iterable =
      subject.is_string() || subject.is_list() || subject.is_dict() || !subject.is_defined();
  if (name == "iterable") return iterable;
  if (name == "sequence") return iterable && !subject.is(Kind::Generator);
  return std::nullopt;
}

}  // namespace

Items Arguments::bind(const std::vector<std::string_view>& parameters) const {
  if (positional.size() > parameters.size()) {
    refuse("a call has {} arguments, but at most {} are supported", positional.size(),
           parameters.size());
  }
  Budget::spend(parameters.size(), kStepCost);
  Items values = positional;
  values.resize(parameters.size());
  for (const auto& [name, value] : named) {
    Budget::spend(parameters.size(), name.string().size());
    const auto parameter = std::find(parameters.begin(), parameters.end(), name.string());
    if (parameter == parameters.end()) refuse("the argument '{}' is not supported", name.string());
    values[parameter - parameters.begin()] = value;
  }
  return values;
}

bool apply_test(const std::string& name, const Value& subject, const Arguments& arguments) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kComparisons = {
      {{"eq", "=="},
       {"equalto", "=="},
       {"ne", "!="},
       {"lt", "<"},
       {"lessthan", "<"},
       {"le", "<="},
       {"gt", ">"},
       {"greaterthan", ">"},
       {"ge", ">="},
       {"in", "in"}}};
  if (const std::optional<bool> result = test_kind(name, subject)) return *result;
  const Value other = arguments.bind({"other"})[0];
  for (const auto& [word, symbol] : kComparisons) {
    if (name == word || name == symbol) return compare(symbol, subject, other);
  }
  if (name == "sameas") {
    return subject.kind() == other.kind() && subject.identity() == other.identity() &&
           subject == other;
  }
  if (name == "divisibleby") return !apply_binary("%", subject, other).is_true();
  if (name == "even" || name == "odd") {
    return apply_binary("%", subject, Value(int64_t{2})) == Value(name == "odd");
  }
  refuse("the test '{}' is not supported", name);
}

bool is_global_function(std::string_view name) {
  return name == "range" || name == "namespace" || name == "dict" || name == "raise_exception" ||
         name == "strftime_now";
}

Value call_global_function(std::string_view name, const Arguments& arguments,
                           const std::tm& today) {
  if (name == "range") return range(arguments);
  if (name == "namespace") return make_dict(arguments, Kind::Namespace);
  if (name == "dict") return make_dict(arguments, Kind::Dict);
  if (name == "strftime_now") return format_date(arguments.bind({"format"})[0].string(), today);
  if (name == "raise_exception") refuse("{}", to_text(arguments.bind({"message"})[0]));
  refuse("the function '{}' is not supported", name);
}

}  // namespace shardtune::text::jinja
