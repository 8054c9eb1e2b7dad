#pragma once
// Shapes of stored tensors.

#include <cstdint>
#include <span>
#include <string>

namespace shardtune {

int64_t element_count(std::span<const int64_t> shape);

// Whether a shape read from a file is safe to compute with: few dimensions, none negative, and a
// product far from overflow.
bool is_plausible_shape(std::span<const int64_t> shape);

// "[576, 1536]"
std::string format_shape(std::span<const int64_t> shape);

}  // namespace shardtune
