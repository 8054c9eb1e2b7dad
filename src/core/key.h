#pragma once
// What users may write for one option, and what the help says of it.

#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

namespace shardtune {

struct Range {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  bool excludes_low = false;
  bool excludes_high = false;
};

inline constexpr Range kCount{.low = 1, .high = std::numeric_limits<int32_t>::max()};
inline constexpr Range kNotNegative{.low = 0};
inline constexpr Range kPositive{.low = 0, .excludes_low = true};
inline constexpr Range kBelowOne{.low = 0, .high = 1, .excludes_high = true};

struct Key {
  std::string_view name;
  std::string_view meaning;
  // Where the field's first value does not say it all. An objective's key has no field, and this is
  // its value.
  std::string_view by_default;
  Range range;
  std::vector<std::string_view> choices;
  bool is_whole = false;  // for an objective's key that counts something
};

}  // namespace shardtune
