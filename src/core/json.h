#pragma once
// JSON without the library's header: Json builds and prints values, and JsonObject reads settings
// with errors that name the file and the key.

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/files.h"

namespace shardtune {

// Any JSON value. An object's keys keep their order. Copies are cheap, and independent.
//
//   Json{{"step", 3}, {"ids", ids}, {"memory", {{"limit", maybe_limit}}}}.dump()
class Json {
 public:
  using Member = std::pair<std::string, Json>;
  enum class Keys : uint8_t { InOrder, Sorted };
  enum class Style : uint8_t {
    Compact,   // {"a":1,"b":2}
    Spaced,    // {"a": 1, "b": 2}
    Indented,  // a member on each line, and a line break at the end
  };

  // NOLINTBEGIN(google-explicit-constructor): values convert, so that objects read as literals.
  Json();  // null
  Json(bool flag);
  Json(int64_t number);
  template <std::integral T>
  Json(T number) : Json(static_cast<int64_t>(number)) {}
  // Each prints with the digits that its own type needs; as null if it is not finite.
  Json(double number);
  Json(float number);
  // Bytes that are not UTF-8 print as U+FFFD.
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  template <typename T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}
  template <typename T>
  Json(const std::vector<T>& items) : Json(array(items)) {}
  template <typename T>
  Json(const std::map<std::string, T>& members) : Json(object({members.begin(), members.end()})) {}
  Json(std::initializer_list<Member> members) : Json(object(members)) {}
  // NOLINTEND(google-explicit-constructor)

  // The keys must differ.
  static Json object(const std::vector<Member>& members = {});
  template <typename Range = std::initializer_list<Json>>
  static Json array(const Range& items = {}) {
    Json list = empty_array();
    for (const auto& item : items) list.push_back(item);
    return list;
  }
  // Prints 3.0 as 3, for a count that is held in a double.
  static Json whole_if_exact(double number);

  // Refuses malformed or absurdly nested text, naming `source` and the line. Python's NaN and
  // Infinity are read as null. Sort a table of thousands of keys: in order, each costs a search.
  static Json parse(std::string_view text, std::string_view source, Keys keys = Keys::InOrder);
  std::string dump(Style style = Style::Compact) const;

  // Null becomes an object or an array at its first member or item.
  void set(const std::string& key, const Json& value);
  void erase(const std::string& key);
  void push_back(const Json& item);
  // Of an object; none for another value.
  std::vector<Member> members() const;

  // Nothing if this is no T. For the types, see JsonObject.
  template <typename T>
  std::optional<T> as() const;

  // The library's value, which json.cpp alone knows.
  struct Tree;
  explicit Json(Tree tree);
  const Tree& tree() const { return *tree_; }

 private:
  static Json empty_array();
  Tree& own();

  std::shared_ptr<Tree> tree_;  // shared between copies until one of them changes
};

// Checked access to a JSON object.
// T is bool, int64_t, double, std::string, Json, JsonObject, or a std::vector of any but bool.
class JsonObject {
 public:
  JsonObject();  // empty
  // Refuses a value that is no object. Errors begin with `source`.
  JsonObject(Json value, std::string source);
  static JsonObject read(const Path& path, Json::Keys keys = Json::Keys::InOrder);
  static JsonObject parse(std::string_view text, std::string source);

  const std::string& source() const { return source_; }
  const Json& json() const { return value_; }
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

  Json value_;
  std::string source_;
};

// Indented, and whole or absent.
void write_json(const Path& path, const Json& value);

// Python writes NaN and Infinity, which JSON lacks; this gives null for them. It also writes
// integers of over 64 bits, which can be put in quotes to keep their digits.
enum class LongIntegers : uint8_t { Keep, Quote };
std::string to_strict_json(std::string_view text, LongIntegers long_integers = LongIntegers::Keep);

}  // namespace shardtune
