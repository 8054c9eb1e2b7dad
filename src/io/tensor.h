#pragma once
// A tensor in host memory, on its way to or from a file.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "core/dtype.h"
#include "core/shape.h"

namespace shardtune {

struct NamedTensor {
  std::string name;
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  std::vector<std::byte> bytes;  // row-major

  // Both copy. `data` holds as many elements as `shape` says.
  static NamedTensor of(std::string name, DType dtype, std::vector<int64_t> shape,
                        const void* data);
  static NamedTensor of_floats(std::string name, std::vector<int64_t> shape,
                               std::span<const float> values);

  int64_t elements() const;
  std::vector<float> floats() const;
  bool is_finite() const;
  auto fields() { return std::tie(name, dtype, shape, bytes); }
  bool operator==(const NamedTensor&) const = default;
};

// Null if there is none.
const NamedTensor* find_tensor(std::span<const NamedTensor> tensors, std::string_view name);

}  // namespace shardtune
