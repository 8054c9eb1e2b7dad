#include "io/json_file.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <type_traits>

#include "core/error.h"

namespace shardtune {
namespace {

constexpr int kMaxDepth = 100;

// Drops what only Python writes, and bounds the nesting, over which copying and printing recurse.
std::string to_strict_json(std::string_view text, std::string_view source) {
  std::string strict;
  strict.reserve(text.size());
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (!quoted) {
      depth += static_cast<int>(c == '{' || c == '[') - static_cast<int>(c == '}' || c == ']');
      if (depth > kMaxDepth) refuse("{}: its JSON is nested over {} deep", source, kMaxDepth);
      const std::string_view word = c == 'N' ? "NaN" : c == 'I' ? "Infinity" : "-Infinity";
      if (text.substr(i).starts_with(word)) {
        strict += "null";
        i += word.size() - 1;
        continue;
      }
    }
    strict += c;
    if (c == '"') quoted = !quoted;
    if (quoted && c == '\\' && i + 1 < text.size()) strict += text[++i];
  }
  return strict;
}

template <typename T>
bool is_a(const Json& value) {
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
  } else {
    return "a list, each item " + kind_of<typename T::value_type>();
  }
}

template <typename T>
T convert(const Json& value, const std::string& source) {
  if constexpr (std::is_same_v<T, JsonObject>) {
    return JsonObject(value, source);
  } else if constexpr (std::is_same_v<T, std::vector<JsonObject>>) {
    T objects;
    for (const Json& item : value) objects.emplace_back(item, source);
    return objects;
  } else {
    return value.get<T>();
  }
}

const Json& value_or_null(const Json& object, std::string_view key) {
  static const Json null;
  const auto found = object.find(std::string(key));
  return found == object.end() ? null : *found;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  try {
    return Json::parse(to_strict_json(text, source));
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    refuse("{}: it is not valid JSON: {:.200}", source, message.substr(message.find("] ") + 2));
  }
}

Json read_json(const Path& path) { return parse_json(read_file(path), path.string()); }

void write_json(const Path& path, const Json& value) { write_file(path, value.dump(2) + "\n"); }

std::string json_string(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::vector<std::string> keys_in_order(std::string_view text,
                                       const std::vector<std::string>& path) {
  std::vector<std::string> keys;
  std::vector<std::string> parents;
  const auto visit = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (event != Json::parse_event_t::key) return true;
    parents.resize(depth - 1);
    if (parents == path) keys.push_back(value.get<std::string>());
    parents.push_back(value.get<std::string>());
    return true;
  };
  [[maybe_unused]] const Json parsed = Json::parse(to_strict_json(text, ""), visit);
  return keys;
}

JsonObject::JsonObject() : JsonObject(Json::object(), "") {}

JsonObject::JsonObject(Json value, std::string source)
    : value_(std::make_shared<const Json>(std::move(value))), source_(std::move(source)) {
  if (!value_->is_object()) {
    refuse("{}: expected a JSON object, but found {}", source_, value_->type_name());
  }
}

JsonObject JsonObject::read(const Path& path) { return {read_json(path), path.string()}; }

JsonObject JsonObject::parse(std::string_view text, std::string source) {
  Json value = parse_json(text, source);
  return {std::move(value), std::move(source)};
}

std::vector<std::string> JsonObject::keys() const {
  std::vector<std::string> keys;
  for (auto item = value_->begin(); item != value_->end(); ++item) keys.push_back(item.key());
  return keys;
}

bool JsonObject::contains(std::string_view key) const { return value_->contains(std::string(key)); }

bool JsonObject::has(std::string_view key) const { return !value_or_null(*value_, key).is_null(); }

bool JsonObject::is_set(std::string_view key) const {
  const Json& value = value_or_null(*value_, key);
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number()) return value.get<double>() != 0;
  if (value.is_string()) return !value.get_ref<const std::string&>().empty();
  return !value.empty();
}

std::string JsonObject::text_of(std::string_view key) const {
  return value_or_null(*value_, key).dump();
}

void JsonObject::refuse_missing(std::string_view key) const {
  refuse("{}: \"{}\" is missing", source_, key);
}

template <typename T>
bool JsonObject::holds(std::string_view key) const {
  return is_a<T>(value_or_null(*value_, key));
}

template <typename T>
std::optional<T> JsonObject::find(std::string_view key) const {
  const Json& value = value_or_null(*value_, key);
  if (value.is_null()) return std::nullopt;
  if (!is_a<T>(value)) {
    refuse("{}: \"{}\" is {:.80}, but must be {}", source_, key, value.dump(), kind_of<T>());
  }
  return convert<T>(value, fmt::format("{}: {}", source_, key));
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.
#define ST_INSTANTIATE(T)                                     \
  template bool JsonObject::holds<T>(std::string_view) const; \
  template std::optional<T> JsonObject::find<T>(std::string_view) const
// NOLINTEND(bugprone-macro-parentheses)
ST_INSTANTIATE(bool);
ST_INSTANTIATE(int64_t);
ST_INSTANTIATE(double);
ST_INSTANTIATE(std::string);
ST_INSTANTIATE(JsonObject);
ST_INSTANTIATE(std::vector<int64_t>);
ST_INSTANTIATE(std::vector<double>);
ST_INSTANTIATE(std::vector<std::string>);
ST_INSTANTIATE(std::vector<JsonObject>);

}  // namespace shardtune
