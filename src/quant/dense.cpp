#include "quant/dense.h"

#include <algorithm>

#include "core/error.h"

namespace shardtune {

std::vector<float> transposed(std::span<const float> values, int64_t rows, int64_t cols) {
  constexpr int64_t kTile = 16;
  std::vector<float> turned(values.size());
  for (int64_t first = 0; first < rows; first += kTile) {
    for (int64_t col = 0; col < cols; ++col) {
      for (int64_t row = first; row < std::min(first + kTile, rows); ++row) {
        turned[col * rows + row] = values[row * cols + col];
      }
    }
  }
  return turned;
}

void add_low_rank(std::span<float> weight, std::span<const float> b, std::span<const float> a,
                  int64_t rank, float scale) {
  const int64_t rows = std::ssize(b) / rank;
  const int64_t cols = std::ssize(a) / rank;
  ST_ASSERT(rows * cols == std::ssize(weight));
#pragma omp parallel for if (rows * cols * rank >= 1 << 22)
  for (int64_t row = 0; row < rows; ++row) {
    // Summed apart, or the far larger weight would round each term.
    std::vector<float> update(cols);
    for (int64_t r = 0; r < rank; ++r) {
      const float factor = b[row * rank + r];
      for (int64_t col = 0; col < cols; ++col) update[col] += factor * a[r * cols + col];
    }
    for (int64_t col = 0; col < cols; ++col) weight[row * cols + col] += scale * update[col];
  }
}

}  // namespace shardtune
