#pragma once
// Python's values: what JSON is read into and what templates compute with. Copies share their
// contents, and only a namespace can change.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace shardtune::text {

class Value;
using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;  // in the order of insertion

// Bounds every recursion over a value.
constexpr int kMaxValueDepth = 200;

class Value {
 public:
  enum class Kind : uint8_t {
    Undefined,
    None,
    Bool,
    Integer,
    Float,
    HugeInteger,  // beyond 64 bits: it can only be printed
    String,
    List,
    Tuple,
    Generator,  // a list that has no length and is always true
    Dict,
    Namespace,
    Function,
  };

  Value() = default;
  explicit Value(bool flag) : kind_(Kind::Bool), integer_(flag ? 1 : 0) {}
  explicit Value(int64_t integer) : kind_(Kind::Integer), integer_(integer) {}
  explicit Value(double number) : kind_(Kind::Float), number_(number) {}
  // The text is a string's contents, an integer's digits, or the name of what is undefined or
  // of a function.
  explicit Value(std::string text, Kind kind = Kind::String);
  explicit Value(std::string_view text) : Value(std::string(text)) {}
  explicit Value(const char* text) : Value(std::string(text)) {}
  explicit Value(Items items, Kind kind = Kind::List);
  // Of entries with equal keys, the first keeps its place and the last gives the value.
  explicit Value(Entries entries, Kind kind = Kind::Dict);
  static Value none();
  static Value function(std::string name, int64_t handle);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_defined() const { return !is(Kind::Undefined); }
  // Neither undefined nor none.
  bool is_set() const { return kind_ > Kind::None; }
  bool is_integer() const { return is(Kind::Bool) || is(Kind::Integer); }
  bool is_number() const { return is_integer() || is(Kind::Float); }
  bool is_string() const { return is(Kind::String); }
  bool is_list() const { return kind_ >= Kind::List && kind_ <= Kind::Generator; }
  bool is_dict() const { return is(Kind::Dict); }
  bool is_true() const;

  // Each refuses a value of another kind, saying what it found.
  int64_t integer() const;
  double number() const;
  const std::string& string() const;
  const Items& items() const;
  const Entries& entries() const;
  [[noreturn]] void refuse_as(std::string_view expected) const;

  // Of a huge integer, a function or something undefined.
  std::string_view name() const;
  int64_t function_handle() const { return integer_; }
  // Equal for copies of one string, list or dict, as for Python's `is`.
  const void* identity() const { return object_.get(); }

  // An entry of a dict or namespace. Undefined if there is none, or if this is something else.
  const Value& operator[](std::string_view key) const;
  const Value* find(const Value& key) const;
  bool flag(std::string_view key, bool otherwise) const;
  // A copy of a dict with one entry set.
  Value with(std::string_view key, Value value) const;
  // Changes a namespace, for all who share it.
  void assign(std::string_view key, Value value) const;

  bool operator==(const Value& other) const;
  bool operator==(std::string_view text) const { return is_string() && string() == text; }

 private:
  bool has_entries() const { return is(Kind::Dict) || is(Kind::Namespace); }
  void nest(const Value& part);

  Kind kind_ = Kind::Undefined;
  int16_t depth_ = 0;
  union {
    int64_t integer_ = 0;
    double number_;
  };
  std::shared_ptr<void> object_;  // a std::string, Items or Entries
};

// "a string", "a list", for messages.
std::string_view describe(Value::Kind kind);

}  // namespace shardtune::text
