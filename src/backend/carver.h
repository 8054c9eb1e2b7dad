#pragma once
// Cuts a workspace into aligned pieces. Without a workspace it only adds their sizes up, so one
// function serves both to size a workspace and to use it.

#include "backend/matrix.h"
#include "core/error.h"
#include "core/math.h"

namespace shardtune {

inline constexpr int64_t kBufferAlignment = 256;

// The stride that starts every row on a 128-byte line.
inline int64_t aligned_stride(int64_t cols, DType dtype) {
  return round_up(cols, 128 / size_of(dtype));
}

class Carver {
 public:
  Carver() = default;
  explicit Carver(Workspace whole) : whole_(whole), sizing_(false) {}

  Workspace take_bytes(int64_t bytes) {
    const int64_t start = used_;
    used_ += round_up(bytes, kBufferAlignment);
    if (sizing_ || bytes == 0) return {nullptr, bytes};
    ST_ASSERT(start + bytes <= whole_.bytes);
    return {whole_.data + start, bytes};
  }
  template <typename T>
  T* take(int64_t count) {
    return reinterpret_cast<T*>(take_bytes(count * static_cast<int64_t>(sizeof(T))).data);
  }
  Matrix take_matrix(DType dtype, int64_t rows, int64_t cols, int64_t stride) {
    return {take_bytes(rows * stride * size_of(dtype)).data, dtype, rows, cols, stride};
  }
  // For a last piece that takes what there is.
  int64_t left_or(int64_t when_sizing) const {
    return sizing_ ? when_sizing : whole_.bytes - used_;
  }
  int64_t used() const { return used_; }

 private:
  Workspace whole_;
  bool sizing_ = true;
  int64_t used_ = 0;
};

}  // namespace shardtune
