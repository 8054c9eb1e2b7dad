#pragma once
// Results that ranks compute for their own examples, brought together in the dataset's order.

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "parallel/world.h"

namespace shardtune {

template <typename T>
requires std::is_trivially_copyable_v<T>
class ByExample {
 public:
  void add(int64_t example, std::span<const T> values) {
    const Header header{example, values.size()};
    bytes_.append(reinterpret_cast<const char*>(&header), sizeof(header));
    bytes_.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  }

  // Collective.
  std::vector<std::vector<T>> gather(const World& world, int64_t examples) const {
    std::vector<std::vector<T>> all(examples);
    for (const std::string& bytes : world.all_gather(bytes_)) {
      for (size_t at = 0; at < bytes.size();) {
        Header header{};
        std::memcpy(&header, &bytes[at], sizeof(header));
        at += sizeof(header);
        std::vector<T>& values = all[header.example];
        values.resize(header.count);
        at += bytes.copy(reinterpret_cast<char*>(values.data()), header.count * sizeof(T), at);
      }
    }
    return all;
  }

 private:
  struct Header {
    int64_t example;
    size_t count;
  };

  std::string bytes_;
};

}  // namespace shardtune
