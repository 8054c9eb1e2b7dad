#include "text/value.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "core/error.h"
#include "text/budget.h"

namespace shardtune::text {
namespace {

// A namespace counts as this deep and holds only what is shallower, so it cannot hold itself.
constexpr int kNamespaceDepth = kMaxValueDepth / 2;

Value* find_entry(Entries& entries, const Value& key) {
  for (auto& [name, value] : entries) {
    if (name == key) return &value;
  }
  return nullptr;
}

Entries without_duplicates(Entries entries) {
  constexpr size_t kFewEntries = 16;
  const bool hashed = entries.size() > kFewEntries;
  std::unordered_map<std::string_view, size_t> places(hashed ? entries.size() : 0);
  Entries unique;
  unique.reserve(entries.size());
  for (auto& [key, value] : entries) {
    Value* earlier = nullptr;
    if (hashed && key.is_string()) {
      Budget::spend(key.string().size());
      const auto [place, is_new] = places.emplace(key.string(), unique.size());
      if (!is_new) earlier = &unique[place->second].second;
    } else {
      earlier = find_entry(unique, key);
    }
    if (earlier != nullptr) {
      *earlier = std::move(value);
    } else {
      unique.emplace_back(std::move(key), std::move(value));
    }
  }
  return unique;
}

}  // namespace

Value::Value(std::string text, Kind kind) : kind_(kind) {
  Budget::spend(text.size() + kStepCost);
  object_ = std::make_shared<std::string>(std::move(text));
}

Value::Value(Items items, Kind kind) : kind_(kind), depth_(1) {
  Budget::spend(items.size() + 1, kStepCost);
  for (const Value& item : items) nest(item);
  object_ = std::make_shared<Items>(std::move(items));
}

Value::Value(Entries entries, Kind kind) : kind_(kind), depth_(1) {
  Budget::spend(entries.size() + 1, 2 * kStepCost);
  for (const auto& [key, value] : entries) {
    nest(key);
    nest(value);
  }
  if (is(Kind::Namespace)) depth_ = std::max<int16_t>(depth_, kNamespaceDepth);
  object_ = std::make_shared<Entries>(without_duplicates(std::move(entries)));
}

Value Value::none() {
  Value value;
  value.kind_ = Kind::None;
  return value;
}

Value Value::function(std::string name, int64_t handle) {
  Value value(std::move(name), Kind::Function);
  value.integer_ = handle;
  return value;
}

void Value::nest(const Value& part) {
  if (part.depth_ >= kMaxValueDepth) refuse("values nest more than {} deep", kMaxValueDepth);
  depth_ = std::max(depth_, static_cast<int16_t>(part.depth_ + 1));
}

bool Value::is_true() const {
  if (is_number()) return number() != 0;
  if (is_string()) return !string().empty();
  if (is(Kind::List) || is(Kind::Tuple)) return !items().empty();
  if (is_dict()) return !entries().empty();
  return is_set();
}

void Value::refuse_as(std::string_view expected) const {
  if (!is_defined() && !name().empty()) refuse("'{}' is undefined", name());
  refuse("expected {} but found {}", expected, describe(kind_));
}

int64_t Value::integer() const {
  if (!is_integer()) refuse_as("an integer");
  return integer_;
}

double Value::number() const {
  if (!is_number()) refuse_as("a number");
  return is(Kind::Float) ? number_ : static_cast<double>(integer_);
}

const std::string& Value::string() const {
  if (!is_string()) refuse_as("a string");
  return *static_cast<const std::string*>(object_.get());
}

const Items& Value::items() const {
  if (!is_list()) refuse_as("a list");
  return *static_cast<const Items*>(object_.get());
}

const Entries& Value::entries() const {
  if (!has_entries()) refuse_as("an object");
  return *static_cast<const Entries*>(object_.get());
}

std::string_view Value::name() const {
  ST_ASSERT(!is_list() && !has_entries());
  if (object_ == nullptr) return {};
  return *static_cast<const std::string*>(object_.get());
}

const Value& Value::operator[](std::string_view key) const {
  static const Value kUndefined{};
  if (!has_entries()) return kUndefined;
  Budget::spend(entries().size(), key.size() + 1);
  for (const auto& [name, value] : entries()) {
    if (name == key) return value;
  }
  return kUndefined;
}

const Value* Value::find(const Value& key) const {
  return has_entries() ? find_entry(*static_cast<Entries*>(object_.get()), key) : nullptr;
}

bool Value::flag(std::string_view key, bool otherwise) const {
  const Value& value = (*this)[key];
  return value.is_set() ? value.is_true() : otherwise;
}

Value Value::with(std::string_view key, Value value) const {
  Entries changed = entries();
  changed.emplace_back(Value(key), std::move(value));
  return Value(std::move(changed));
}

void Value::assign(std::string_view key, Value value) const {
  if (!is(Kind::Namespace)) refuse_as("a namespace");
  if (value.depth_ >= kNamespaceDepth) {
    refuse("a namespace cannot hold a namespace, or values {} deep", kNamespaceDepth);
  }
  auto& entries = *static_cast<Entries*>(object_.get());
  Value name(key);
  if (Value* earlier = find_entry(entries, name)) {
    *earlier = std::move(value);
  } else {
    entries.emplace_back(std::move(name), std::move(value));
  }
}

bool Value::operator==(const Value& other) const {
  Budget::spend(kStepCost / 4);
  if (is_integer() && other.is_integer()) return integer_ == other.integer_;
  if (is_number() && other.is_number()) return number() == other.number();
  if (kind_ != other.kind_) return false;
  if (!is_set() || object_ == other.object_) return true;
  switch (kind_) {
    case Kind::String:
    case Kind::HugeInteger:
      if (name().size() == other.name().size()) Budget::spend(name().size());
      return name() == other.name();
    case Kind::List:
    case Kind::Tuple:
      return items() == other.items();
    case Kind::Dict:
      return entries().size() == other.entries().size() &&
             std::all_of(entries().begin(), entries().end(), [&](const auto& entry) {
               const Value* theirs = other.find(entry.first);
               return theirs != nullptr && *theirs == entry.second;
             });
    default:
      return false;
  }
}

std::string_view describe(Value::Kind kind) {
  static constexpr std::array<std::string_view, 13> kNames = {
      "nothing",   "null",   "a boolean", "an integer",  "a number",  "an integer over 64 bits",
      "a string",  "a list", "a tuple",   "a generator", "an object", "a namespace",
      "a function"};
  return kNames.at(static_cast<size_t>(kind));
}

}  // namespace shardtune::text
