#pragma once
// JSON settings files, with errors that name the file and the key.

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/files.h"

namespace shardtune {

using Json = nlohmann::json;

// Refuses malformed or absurdly nested text, naming `source` and the line. Python's NaN and
// Infinity are read as null.
Json parse_json(std::string_view text, std::string_view source);
Json read_json(const Path& path);
// Indented, and whole or absent.
void write_json(const Path& path, const Json& value);
// `text` in quotes, escaped.
std::string json_string(std::string_view text);

// The keys of the object at `path` in the order that valid `text` has them, which Json forgets.
std::vector<std::string> keys_in_order(std::string_view text, const std::vector<std::string>& path);

// Typed access to a JSON object. Copies are cheap, and callers need not include the JSON library.
// T is bool, int64_t, double, std::string, JsonObject, or a std::vector of any but bool.
class JsonObject {
 public:
  JsonObject();  // empty
  // Refuses a value that is no object. Errors begin with `source`.
  JsonObject(Json value, std::string source);
  static JsonObject read(const Path& path);
  static JsonObject parse(std::string_view text, std::string source);

  const std::string& source() const { return source_; }
  const Json& json() const { return *value_; }
  std::vector<std::string> keys() const;

  bool contains(std::string_view key) const;  // even if null
  bool has(std::string_view key) const;       // and is not null
  // Present, and none of null, false, 0, "", [] and {}.
  bool is_set(std::string_view key) const;
  template <typename T>
  bool holds(std::string_view key) const;
  // The value as JSON text, for messages.
  std::string text_of(std::string_view key) const;

  // Null counts as absent. All refuse a value of another type.
  template <typename T>
  std::optional<T> find(std::string_view key) const;
  template <typename T>
  T get(std::string_view key, T fallback) const {
    return find<T>(key).value_or(std::move(fallback));
  }
  template <typename T>
  T get(std::string_view key) const {
    std::optional<T> value = find<T>(key);
    if (!value) refuse_missing(key);
    return *std::move(value);
  }

 private:
  [[noreturn]] void refuse_missing(std::string_view key) const;

  std::shared_ptr<const Json> value_;
  std::string source_;
};

}  // namespace shardtune
