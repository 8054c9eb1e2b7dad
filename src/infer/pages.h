#pragma once
// Hands out the pages of a cache. A page is free again when its last holder lets go.

#include <cstdint>
#include <span>
#include <vector>

namespace shardtune {

class PagePool {
 public:
  explicit PagePool(int64_t pages);

  int64_t free_pages() const { return std::ssize(free_); }
  // `shared` gains a holder, and leads the result. Free pages follow, up to `count` in all.
  std::vector<int32_t> take(int64_t count, std::span<const int32_t> shared = {});
  // Leaves `pages` empty.
  void release(std::vector<int32_t>& pages);

 private:
  std::vector<int32_t> free_;
  std::vector<int32_t> holders_;  // by page
};

}  // namespace shardtune
