#include "infer/pages.h"

#include <numeric>

#include "core/error.h"

namespace shardtune {

PagePool::PagePool(int64_t pages) : free_(pages), holders_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

std::vector<int32_t> PagePool::take(int64_t count, std::span<const int32_t> shared) {
  ST_ASSERT(count >= std::ssize(shared) && count - std::ssize(shared) <= free_pages());
  std::vector<int32_t> pages(shared.begin(), shared.end());
  for (; std::ssize(pages) < count; free_.pop_back()) pages.push_back(free_.back());
  for (const int32_t page : pages) ++holders_[page];
  return pages;
}

void PagePool::release(std::vector<int32_t>& pages) {
  for (; !pages.empty(); pages.pop_back()) {
    if (--holders_[pages.back()] == 0) free_.push_back(pages.back());
  }
}

}  // namespace shardtune
