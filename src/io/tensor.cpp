#include "io/tensor.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"

namespace shardtune {

NamedTensor NamedTensor::of(std::string name, DType dtype, std::vector<int64_t> shape,
                            const void* data) {
  const auto* first = static_cast<const std::byte*>(data);
  const int64_t bytes = element_count(shape) * size_of(dtype);
  return {std::move(name), dtype, std::move(shape), {first, first + bytes}};
}

NamedTensor NamedTensor::of_floats(std::string name, std::vector<int64_t> shape,
                                   std::span<const float> values) {
  ST_ASSERT(std::ssize(values) == element_count(shape));
  return of(std::move(name), DType::F32, std::move(shape), values.data());
}

int64_t NamedTensor::elements() const { return element_count(shape); }

std::vector<float> NamedTensor::floats() const {
  std::vector<float> values(elements());
  to_float(bytes.data(), dtype, elements(), values.data());
  return values;
}

bool NamedTensor::is_finite() const {
  return !is_floating(dtype) ||
         std::ranges::all_of(floats(), [](float value) { return std::isfinite(value); });
}

const NamedTensor* find_tensor(std::span<const NamedTensor> tensors, std::string_view name) {
  const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
  return found == tensors.end() ? nullptr : &*found;
}

}  // namespace shardtune
