#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "text/budget.h"
#include "text/jinja/printing.h"
#include "text/unicode.h"

namespace shardtune::text::jinja {
namespace {

using Kind = Value::Kind;

bool is_sequence(const Value& value) {
  return value.is_string() || value.is(Kind::List) || value.is(Kind::Tuple);
}

[[noreturn]] void refuse_operands(std::string_view name, const Value& left, const Value& right) {
  if (!left.is_defined()) left.refuse_as("a value");
  if (!right.is_defined()) right.refuse_as("a value");
  refuse("'{}' is not supported between {} and {}", name, describe(left.kind()),
         describe(right.kind()));
}

Value integer_arithmetic(std::string_view name, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflows = false;
  if (name == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (name == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (name == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (name == "**") {
    // Past 64 factors, only 0, 1 and -1 do not overflow, and for those parity decides.
    for (int64_t i = std::min(b, 64 + b % 2); i > 0; --i) {
      overflows |= __builtin_mul_overflow(result, a, &result);
    }
  } else if (a == INT64_MIN && b == -1) {
    overflows = true;
  } else {
    // Python rounds a quotient down, and C++ towards zero.
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    result = name == "//" ? a / b - (rounded_up ? 1 : 0) : a % b + (rounded_up ? b : 0);
  }
  if (overflows) refuse("integers over 64 bits are not supported");
  return Value(result);
}

Value arithmetic(std::string_view name, const Value& left, const Value& right) {
  const double a = left.number();
  const double b = right.number();
  if (b == 0 && (name == "/" || name == "//" || name == "%")) refuse("division by zero");
  if (left.is_integer() && right.is_integer() && name != "/" && (name != "**" || b >= 0)) {
    return integer_arithmetic(name, left.integer(), right.integer());
  }
  if (name == "+") return Value(a + b);
  if (name == "-") return Value(a - b);
  if (name == "*") return Value(a * b);
  if (name == "/") return Value(a / b);
  if (name == "**") return Value(std::pow(a, b));
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return Value(name == "%" ? remainder : std::round((a - remainder) / b));
}

Value repeat(const Value& sequence, int64_t count) {
  if (!sequence.is_true()) return sequence;
  const size_t cost =
      sequence.is_string() ? sequence.string().size() : sequence.items().size() * kStepCost;
  Budget::spend(std::max<int64_t>(count, 0), cost + kStepCost);
  std::string text;
  Items items;
  for (int64_t i = 0; i < count; ++i) {
    if (sequence.is_string()) {
      text += sequence.string();
    } else {
      items.insert(items.end(), sequence.items().begin(), sequence.items().end());
    }
  }
  return sequence.is_string() ? Value(std::move(text)) : Value(std::move(items), sequence.kind());
}

bool contains(const Value& container, const Value& item) {
  if (container.is_dict()) return container.find(item) != nullptr;
  if (container.is_string()) {
    Budget::spend(container.string().size());
    return find_text(container.string(), item.string()) != std::string_view::npos;
  }
  if (!container.is_defined()) return false;
  const Items& items = container.items();
  return std::find(items.begin(), items.end(), item) != items.end();
}

Value undefined(std::string name) { return Value(std::move(name), Kind::Undefined); }

// Which items a slice takes.
struct Stride {
  int64_t first;
  int64_t step;
  int64_t count;
};

Stride stride_of(int64_t size, const Value& start, const Value& stop, const Value& given_step) {
  const int64_t step =
      given_step.is(Kind::None) ? 1 : std::clamp(given_step.integer(), -size - 1, size + 1);
  if (step == 0) refuse("a slice's step cannot be zero");
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = size + low;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (given.is(Kind::None)) return otherwise;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), low, high);
  };
  const int64_t first = bound(start, step > 0 ? low : high);
  const int64_t span = bound(stop, step > 0 ? high : low) - first;
  return {first, step, std::max<int64_t>((span + step - (step > 0 ? 1 : -1)) / step, 0)};
}

// Where each character starts, and then the end.
std::vector<uint32_t> char_starts(std::string_view text) {
  Budget::spend(text.size(), sizeof(uint32_t));
  std::vector<uint32_t> starts;
  for (uint32_t i = 0; i <= text.size(); ++i) {
    if (i == text.size() || !continues_character(text[i])) starts.push_back(i);
  }
  return starts;
}

}  // namespace

Value apply_binary(std::string_view name, const Value& left, const Value& right) {
  if (name == "~") return Value(to_text(left) + to_text(right));
  if (left.is_number() && right.is_number()) return arithmetic(name, left, right);
  if (name == "+" && is_sequence(left) && left.kind() == right.kind()) {
    if (left.is_string()) return Value(left.string() + right.string());
    Items items = left.items();
    items.insert(items.end(), right.items().begin(), right.items().end());
    return Value(std::move(items), left.kind());
  }
  if (name == "*" && is_sequence(left) && right.is_integer()) return repeat(left, right.integer());
  if (name == "*" && left.is_integer() && is_sequence(right)) return repeat(right, left.integer());
  refuse_operands(name, left, right);
}

bool is_less(const Value& left, const Value& right) {
  Budget::spend(kStepCost / 4);
  if (left.is_integer() && right.is_integer()) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) {
    if (std::isunordered(left.number(), right.number())) refuse("ordering NaN is not supported");
    return left.number() < right.number();
  }
  if (!is_sequence(left) || left.kind() != right.kind()) refuse_operands("<", left, right);
  if (left.is_string()) {
    Budget::spend(std::min(left.string().size(), right.string().size()));
    return left.string() < right.string();
  }
  const Items& a = left.items();
  const Items& b = right.items();
  const auto [in_a, in_b] = std::mismatch(a.begin(), a.end(), b.begin(), b.end());
  return in_b != b.end() && (in_a == a.end() || is_less(*in_a, *in_b));
}

bool compare(std::string_view name, const Value& left, const Value& right) {
  if (name == "==" || name == "!=") return (left == right) == (name == "==");
  if (name == "in" || name == "not in") return contains(right, left) == (name == "in");
  if (name == "<" || name == ">=") return is_less(left, right) == (name == "<");
  return is_less(right, left) == (name == ">");  // NOLINT(readability-suspicious-call-argument)
}

Value get_attribute(const Value& object, const std::string& name) {
  // As in Jinja, a dict's method hides an entry of the same name, such as a schema's "items".
  if (object.is_dict() &&
      (name == "items" || name == "keys" || name == "values" || name == "get")) {
    return Value::function(name, -1);
  }
  if (!object.is_defined()) object.refuse_as("an object");
  return object[name].is_defined() ? object[name] : undefined(name);
}

Value get_item(const Value& object, const Value& index) {
  if (!object.is_defined()) object.refuse_as("an object or a list");
  if (const Value* entry = object.find(index)) return *entry;
  if (index.is_string()) return get_attribute(object, index.string());
  if (!is_sequence(object) || !index.is_integer()) return {};
  const int64_t size = length_of(object);
  const int64_t place = index.integer() + (index.integer() < 0 ? size : 0);
  if (place < 0 || place >= size) return undefined(fmt::format("[{}]", index.integer()));
  if (object.is_list()) return object.items()[place];
  return get_slice(object, Value(place), Value(place + 1), Value::none());
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!is_sequence(object)) object.refuse_as("a list or a string");
  const Stride stride = stride_of(length_of(object), start, stop, step);
  if (object.is_list()) {
    Items items;
    for (int64_t i = 0; i < stride.count; ++i) {
      items.push_back(object.items()[stride.first + i * stride.step]);
    }
    return Value(std::move(items), object.kind());
  }
  const std::vector<uint32_t> starts = char_starts(object.string());
  std::string text;
  for (int64_t i = 0, at = stride.first; i < stride.count; ++i, at += stride.step) {
    text.append(object.string(), starts[at], starts[at + 1] - starts[at]);
  }
  return Value(std::move(text));
}

Items iterate(const Value& value) {
  Items items;
  if (value.is_string()) {
    const std::string_view text = value.string();
    Budget::spend(text.size(), 2 * kStepCost);
    for (size_t i = 0; i < text.size(); i += items.back().string().size()) {
      items.emplace_back(text.substr(i, char_at(text, i).size));
    }
  } else if (value.is_dict()) {
    for (const auto& entry : value.entries()) items.push_back(entry.first);
  } else if (value.is_defined()) {
    items = value.items();
  }
  Budget::spend(items.size(), kStepCost);
  return items;
}

int64_t length_of(const Value& value) {
  if (!value.is_defined()) return 0;
  if (value.is_dict()) return std::ssize(value.entries());
  if (!is_sequence(value)) value.refuse_as("something with a length");
  if (value.is_list()) return std::ssize(value.items());
  Budget::spend(value.string().size());
  return static_cast<int64_t>(count_chars(value.string()));
}

}  // namespace shardtune::text::jinja
