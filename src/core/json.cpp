#include "core/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <type_traits>

#include "core/error.h"
#include "core/utf8.h"

namespace shardtune {

using Value = nlohmann::ordered_json;

struct Json::Tree {
  Value value;
};

namespace {

// Removes a string, a bare word or one other character from the start of `text`.
std::string_view take_token(std::string_view& text) {
  constexpr std::string_view kWordEnds = " \t\r\n,:[]{}\"";
  size_t end = 1;
  if (text.front() == '"') {
    while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
    ++end;
  } else if (kWordEnds.find(text.front()) == std::string_view::npos) {
    end = text.find_first_of(kWordEnds);
  }
  const std::string_view token = text.substr(0, end);
  text.remove_prefix(token.size());
  return token;
}

bool is_long_integer(std::string_view token) {
  const auto overflows = [&](auto number) {
    const auto [end, error] = std::from_chars(token.begin(), token.end(), number);
    return error == std::errc::result_out_of_range && end == token.end();
  };
  return token.starts_with('-') ? overflows(int64_t{}) : overflows(uint64_t{});
}

// Copying and printing recurse over the nesting.
void check_depth(std::string_view text, std::string_view source) {
  constexpr int kMaxDepth = 100;
  for (int depth = 0; !text.empty();) {
    const std::string_view token = take_token(text);
    if (token == "]" || token == "}") --depth;
    if ((token == "[" || token == "{") && ++depth > kMaxDepth) {
      refuse("{}: its JSON is nested over {} deep", source, kMaxDepth);
    }
  }
}

// The double that prints as the float does.
double widen(float number) {
  const std::string digits = fmt::format("{}", number);
  double wide = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), wide);
  return wide;
}

std::string print(const Value& value, int indent = -1) {
  return value.dump(indent, ' ', false, Value::error_handler_t::replace);
}

template <typename T>
bool is_a(const Value& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value.is_boolean();
  } else if constexpr (std::is_same_v<T, int64_t>) {
    if (!value.is_number()) return false;
    const auto number = value.get<double>();
    return std::fabs(number) < 0x1p63 && std::trunc(number) == number;
  } else if constexpr (std::is_same_v<T, double>) {
    return value.is_number();
  } else if constexpr (std::is_same_v<T, std::string>) {
    return value.is_string();
  } else if constexpr (std::is_same_v<T, JsonObject>) {
    return value.is_object();
  } else if constexpr (std::is_same_v<T, Json>) {
    return true;
  } else {
    return value.is_array() &&
           std::all_of(value.begin(), value.end(), is_a<typename T::value_type>);
  }
}

template <typename T>
std::string kind_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return "true or false";
  } else if constexpr (std::is_arithmetic_v<T>) {
    return std::is_integral_v<T> ? "a whole number" : "a number";
  } else if constexpr (std::is_same_v<T, std::string>) {
    return "a string";
  } else if constexpr (std::is_same_v<T, JsonObject>) {
    return "an object";
  } else if constexpr (std::is_same_v<T, Json>) {
    return "a value";
  } else {
    return "a list, each item " + kind_of<typename T::value_type>();
  }
}

// `value` is a T. An object's errors will begin with `source`.
template <typename T>
T convert(const Value& value, const std::string& source) {
  if constexpr (std::is_same_v<T, Json>) {
    return Json(Json::Tree{value});
  } else if constexpr (std::is_same_v<T, JsonObject>) {
    return JsonObject(convert<Json>(value, source), source);
  } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
    return value.get<T>();
  } else {
    T items;
    for (const Value& item : value) items.push_back(convert<typename T::value_type>(item, source));
    return items;
  }
}

const Value& member_or_null(const Json& json, std::string_view key) {
  static const Value null;
  const Value& object = json.tree().value;
  const auto found = object.find(std::string(key));
  return found == object.end() ? null : *found;
}

}  // namespace

std::string to_strict_json(std::string_view text, LongIntegers long_integers) {
  std::string strict;
  strict.reserve(text.size());
  while (!text.empty()) {
    const std::string_view token = take_token(text);
    if (token == "NaN" || token == "Infinity" || token == "-Infinity") {
      strict += "null";
    } else if (long_integers == LongIntegers::Quote && is_long_integer(token)) {
      strict += Json(token).dump();
    } else {
      strict += token;
    }
  }
  return strict;
}

Json::Json(Tree tree) : tree_(std::make_shared<Tree>(std::move(tree))) {}
Json::Json() : Json(Tree{}) {}
Json::Json(bool flag) : Json(Tree{flag}) {}
Json::Json(int64_t number) : Json(Tree{number}) {}
Json::Json(double number) : Json(Tree{number}) {}
Json::Json(float number) : Json(widen(number)) {}
Json::Json(std::string_view text) : Json(Tree{text}) {}

Json Json::object(const std::vector<Member>& members) {
  Value::object_t object;
  object.reserve(members.size());
  for (const auto& [key, value] : members) object.emplace_back(key, value.tree_->value);
  return Json(Tree{std::move(object)});
}

Json Json::empty_array() { return Json(Tree{Value::array()}); }

Json Json::whole_if_exact(double number) {
  return is_a<int64_t>(number) ? Json(static_cast<int64_t>(number)) : Json(number);
}

Json Json::parse(std::string_view text, std::string_view source, Keys keys) {
  check_depth(text, source);
  const std::string strict = to_strict_json(text);
  try {
    return Json(
        Tree{keys == Keys::Sorted ? Value(nlohmann::json::parse(strict)) : Value::parse(strict)});
  } catch (const Value::exception& error) {
    const std::string_view message = error.what();
    refuse("{}: it is not valid JSON: {}", source,
           repair_utf8(message.substr(message.find("] ") + 2, 200)));
  }
}

std::string Json::dump(Style style) const {
  if (style == Style::Compact) return print(tree_->value);
  if (style == Style::Indented) return print(tree_->value, 2) + "\n";
  // With no indent, the library puts a line break where Spaced has a space or nothing.
  std::string text = print(tree_->value, 0);
  for (size_t at = 0; (at = text.find(",\n", at)) != std::string::npos;) text[++at] = ' ';
  std::erase(text, '\n');
  return text;
}

Json::Tree& Json::own() {
  if (tree_.use_count() > 1) tree_ = std::make_shared<Tree>(*tree_);
  return *tree_;
}

void Json::set(const std::string& key, const Json& value) { own().value[key] = value.tree_->value; }

void Json::erase(const std::string& key) { own().value.erase(key); }

void Json::push_back(const Json& item) { own().value.push_back(item.tree_->value); }

std::vector<Json::Member> Json::members() const {
  std::vector<Member> members;
  if (!tree_->value.is_object()) return members;
  for (const auto& [key, value] : tree_->value.get_ref<const Value::object_t&>()) {
    members.emplace_back(key, Json(Tree{value}));
  }
  return members;
}

template <typename T>
std::optional<T> Json::as() const {
  if (!is_a<T>(tree_->value)) return std::nullopt;
  return convert<T>(tree_->value, "");
}

void write_json(const Path& path, const Json& value) {
  write_file(path, value.dump(Json::Style::Indented));
}

JsonObject::JsonObject() : JsonObject(Json::object(), "") {}

JsonObject::JsonObject(Json value, std::string source)
    : value_(std::move(value)), source_(std::move(source)) {
  if (!value_.tree().value.is_object()) {
    refuse("{}: expected a JSON object, but found {}", source_, value_.tree().value.type_name());
  }
}

JsonObject JsonObject::read(const Path& path, Json::Keys keys) {
  return {Json::parse(read_file(path), path.string(), keys), path.string()};
}

JsonObject JsonObject::parse(std::string_view text, std::string source) {
  Json value = Json::parse(text, source);
  return {std::move(value), std::move(source)};
}

std::vector<std::string> JsonObject::keys() const {
  std::vector<std::string> keys;
  for (const auto& member : value_.tree().value.items()) keys.push_back(member.key());
  return keys;
}

bool JsonObject::contains(std::string_view key) const {
  return value_.tree().value.contains(std::string(key));
}

bool JsonObject::has(std::string_view key) const { return !member_or_null(value_, key).is_null(); }

bool JsonObject::is_set(std::string_view key) const {
  const Value& value = member_or_null(value_, key);
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number()) return value.get<double>() != 0;
  if (value.is_string()) return !value.get_ref<const std::string&>().empty();
  return !value.empty();
}

std::string JsonObject::text_of(std::string_view key) const {
  return print(member_or_null(value_, key));
}

void JsonObject::refuse_missing(std::string_view key) const {
  refuse("{}: \"{}\" is missing", source_, key);
}

template <typename T>
bool JsonObject::holds(std::string_view key) const {
  return is_a<T>(member_or_null(value_, key));
}

template <typename T>
std::optional<T> JsonObject::find(std::string_view key) const {
  const Value& value = member_or_null(value_, key);
  if (value.is_null()) return std::nullopt;
  if (!is_a<T>(value)) {
    refuse("{}: \"{}\" is {:.80}, but must be {}", source_, key, print(value), kind_of<T>());
  }
  return convert<T>(value, fmt::format("{}: {}", source_, key));
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.
#define ST_INSTANTIATE(T)                                     \
  template std::optional<T> Json::as<T>() const;              \
  template bool JsonObject::holds<T>(std::string_view) const; \
  template std::optional<T> JsonObject::find<T>(std::string_view) const
// NOLINTEND(bugprone-macro-parentheses)
ST_INSTANTIATE(bool);
ST_INSTANTIATE(int64_t);
ST_INSTANTIATE(double);
ST_INSTANTIATE(std::string);
ST_INSTANTIATE(Json);
ST_INSTANTIATE(JsonObject);
ST_INSTANTIATE(std::vector<int64_t>);
ST_INSTANTIATE(std::vector<double>);
ST_INSTANTIATE(std::vector<std::string>);
ST_INSTANTIATE(std::vector<Json>);
ST_INSTANTIATE(std::vector<JsonObject>);

}  // namespace shardtune
