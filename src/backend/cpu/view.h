#pragma once
// fp32 matrices, and their product.

#include <array>
#include <cstdint>

#include "backend/matrix.h"
#include "core/error.h"

namespace shardtune::cpu {

// A Matrix that is known to hold floats.
struct View {
  float* data = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;

  explicit operator bool() const { return data != nullptr; }
  // The start of a row, or null if the view is empty.
  float* operator[](int64_t row) const { return data == nullptr ? nullptr : data + (row * stride); }

  View row_range(int64_t first, int64_t count) const {
    return {(*this)[first], count, cols, stride};
  }
  View column_range(int64_t first, int64_t count) const {
    return {data == nullptr ? nullptr : data + first, rows, count, stride};
  }
};

inline View view(const Matrix& matrix) {
  ST_ASSERT(!matrix || matrix.dtype == DType::F32);
  return {matrix.as<float>(), matrix.rows, matrix.cols, matrix.stride};
}

// Like Matrix, a view does not track whether its elements may be written.
inline View contiguous(const float* data, int64_t rows, int64_t cols) {
  return {const_cast<float*>(data), rows, cols, cols};
}

// Scratch memory on a thread's stack, small enough to stay in its second-level cache.
class Tile {
 public:
  static constexpr int64_t kRows = 64;
  static constexpr int64_t kCols = 256;

  View corner(int64_t rows, int64_t cols) { return {values_.data(), rows, cols, kStride}; }

 private:
  // Rows that lie a power of two apart would compete for a few cache sets.
  static constexpr int64_t kStride = kCols + 16;
  alignas(64) std::array<float, kRows * kStride> values_;
};

// One side of a product.
struct Factor {
  View view;
  bool transposed = false;
};
inline Factor plain(View view) { return {view, false}; }
inline Factor transposed(View view) { return {view, true}; }

enum class Store : uint8_t { Overwrite, Add };

// out = scale * a * b, or out += that. A large product uses every thread, unless it is called
// from a parallel loop. Its sums keep one order for one number of threads.
void multiply(Factor a, Factor b, Store store, View out, float scale = 1);

void clear(View out);

}  // namespace shardtune::cpu
