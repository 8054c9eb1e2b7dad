#pragma once
// Values as bytes that only this same build reads back: messages between ranks, and the token
// cache. A struct that is not trivially copyable lists its members: auto fields() { return
// std::tie(a, b); }

#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "core/error.h"

namespace shardtune {

template <typename T>
concept Flat = std::is_trivially_copyable_v<T>;

template <typename T>
concept Listed = requires(T value) {
  value.fields();
};

class ByteWriter {
 public:
  template <typename T>
  void put(const T& value) {
    if constexpr (Flat<T>) {
      append(&value, sizeof value);
    } else if constexpr (Listed<T>) {
      std::apply([&](const auto&... field) { (put(field), ...); }, const_cast<T&>(value).fields());
    } else {
      put(uint64_t{value.size()});
      put_items(value);
    }
  }

  std::string take() { return std::move(bytes_); }

 private:
  template <typename Key, typename T, typename Less>
  void put_items(const std::map<Key, T, Less>& items) {
    for (const auto& [key, item] : items) {
      put(key);
      put(item);
    }
  }
  template <typename List>
  void put_items(const List& items) {
    if constexpr (Flat<typename List::value_type>) {
      append(items.data(), items.size() * sizeof items[0]);
    } else {
      for (const auto& item : items) put(item);
    }
  }
  void append(const void* data, size_t count) {
    if (count > 0) bytes_.append(static_cast<const char*>(data), count);
  }

  std::string bytes_;
};

class ByteParser {
 public:
  explicit ByteParser(std::string_view bytes) : bytes_(bytes) {}

  template <typename T>
  T get() {
    T value{};
    if constexpr (Flat<T>) {
      copy_to(&value, sizeof value);
    } else if constexpr (Listed<T>) {
      std::apply([&]<typename... Field>(Field&... field) { ((field = get<Field>()), ...); },
                 value.fields());
    } else {
      get_items(value, get<uint64_t>());
    }
    return value;
  }

 private:
  template <typename Key, typename T, typename Less>
  void get_items(std::map<Key, T, Less>& items, uint64_t count) {
    while (count-- > 0) {
      const Key key = get<Key>();
      items[key] = get<T>();
    }
  }
  template <typename List>
  void get_items(List& items, uint64_t count) {
    items.resize(count);
    if constexpr (Flat<typename List::value_type>) {
      copy_to(items.data(), count * sizeof items[0]);
    } else {
      for (auto& item : items) item = get<typename List::value_type>();
    }
  }
  void copy_to(void* data, size_t count) {
    ST_ASSERT(count <= bytes_.size());
    if (count > 0) std::memcpy(data, bytes_.data(), count);
    bytes_.remove_prefix(count);
  }

  std::string_view bytes_;
};

template <typename T>
std::string to_bytes(const T& value) {
  ByteWriter writer;
  writer.put(value);
  return writer.take();
}

template <typename T>
T from_bytes(std::string_view bytes) {
  return ByteParser(bytes).get<T>();
}

}  // namespace shardtune
