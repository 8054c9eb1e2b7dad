#pragma once
// A GGUF file, written by ggml while one tensor is held at a time.

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "io/weights/weight_writer.h"

namespace shardtune::gguf {

// Readers are strict: a count must be unsigned, and a real a float.
using Setting = std::variant<bool, uint32_t, float, std::string, std::vector<int32_t>,
                             std::vector<float>, std::vector<std::string>>;
using Settings = std::map<std::string, Setting>;

inline Setting count(int64_t value) { return static_cast<uint32_t>(value); }
inline Setting real(double value) { return static_cast<float>(value); }

enum class Type : uint8_t { F32, F16, Bf16, Q8_0, Q5_0, Q4_K, Q6_K };

struct TypedTensor {
  PendingTensor tensor;
  Type type = Type::F32;
};

// Refuses in a build without ggml.
void require_ggml();

// Whole or absent. Refuses values that are not finite in their type.
void write_file(const Path& path, const Settings& settings,
                const std::vector<TypedTensor>& tensors);

}  // namespace shardtune::gguf
