#pragma once
// The matrices that flow through a step graph.

#include <cstdint>
#include <functional>
#include <span>

#include "backend/backend.h"
#include "graph/batch.h"

namespace shardtune {

// Names a value of a graph. The default names none, for optional arguments.
struct Value {
  int32_t id = -1;

  explicit operator bool() const { return id >= 0; }
  bool operator==(const Value&) const = default;
};

struct ValueType {
  Axis axis = Axis::Tokens;
  int64_t cols = 1;
  DType dtype = DType::F32;
  int64_t rows_per_item = 1;  // The row count itself on the Fixed axis.
  int64_t extra_rows = 0;
  bool contiguous = false;  // Its stride must equal its width.
  Space space = Space::Device;
  int64_t spare_cols = 0;   // Scratch room after each row, where a linear folds LoRA in.
  bool own_buffer = false;  // Shares memory with no other value, so its type decides its stride.
  bool is_lasting = false;  // Lies outside the arena, so that no other program touches it.

  int64_t rows(const Bucket& bucket) const {
    return bucket.count(axis) * rows_per_item + extra_rows;
  }
  bool operator==(const ValueType&) const = default;
};

// Write an input's elements from a batch, on the host. The span covers the whole bucket, and
// already holds the padding.
template <typename T>
using Fill = std::function<void(const MicroBatch&, std::span<T>)>;
using FillIntegers = Fill<int32_t>;
using FillFloats = Fill<float>;

}  // namespace shardtune
