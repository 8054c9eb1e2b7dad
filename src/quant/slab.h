#pragma once
// One of the equal matrices that a fused tensor of experts holds, one after the other.

#include <cstdint>

namespace shardtune {

struct Slab {
  int64_t index = 0;
  int64_t count = 0;  // 0 where the tensor is one plain matrix

  explicit operator bool() const { return count > 0; }
};

}  // namespace shardtune
