#pragma once
// What a program handed back for one micro-batch, on the host.

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace shardtune {

// Each result is row-major, with the batch's own rows and no padding.
struct Results {
  std::map<std::string, std::vector<std::byte>, std::less<>> by_name;

  // T is float or int32_t, as the value's type was.
  template <typename T>
  std::span<const T> get(std::string_view name) const {
    const auto found = by_name.find(name);
    ST_ASSERT(found != by_name.end());
    return {reinterpret_cast<const T*>(found->second.data()), found->second.size() / sizeof(T)};
  }
};

}  // namespace shardtune
