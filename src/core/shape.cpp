#include "core/shape.h"

#include <algorithm>

namespace shardtune {

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

bool is_plausible_shape(std::span<const int64_t> shape) {
  int64_t room = int64_t{1} << 48;
  for (const int64_t size : shape) {
    if (size < 0 || size > room) return false;
    room /= std::max<int64_t>(size, 1);
  }
  return shape.size() <= 16;
}

std::string format_shape(std::span<const int64_t> shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

}  // namespace shardtune
