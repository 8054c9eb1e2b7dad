#pragma once
// Views that kernels take. They own nothing.

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

namespace shardtune {

// A row-major matrix whose rows lie `stride` elements apart. Optional arguments may be empty.
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::F32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;

  explicit operator bool() const { return data != nullptr; }

  template <typename T>
  T* as() const {
    return static_cast<T*>(data);
  }
  Matrix row_range(int64_t first, int64_t count) const {
    return {at(first * stride), dtype, count, cols, stride};
  }
  Matrix column_range(int64_t first, int64_t count) const {
    return {at(first), dtype, rows, count, stride};
  }

 private:
  void* at(int64_t element) const {
    return data == nullptr ? nullptr : as<std::byte>() + element * size_of(dtype);
  }
};

// Scratch memory for one call, aligned to 256 bytes, with arbitrary contents.
struct Workspace {
  std::byte* data = nullptr;
  int64_t bytes = 0;
};

}  // namespace shardtune
