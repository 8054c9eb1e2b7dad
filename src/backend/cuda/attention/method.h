#pragma once
// Which kernel runs which attention. Plain C++: `plan` needs it in a build without CUDA.

#include "backend/target.h"

namespace shardtune::cuda {

inline constexpr int64_t kWidestHead = 512;
// Other heads are padded, in copies.
inline constexpr int64_t kOwnHeadMultiple = 8;
inline constexpr int64_t kCudnnHeadMultiple = 16;
// cuDNN's backward pass goes wrong past this many elements of one tensor, stride included.
inline constexpr int64_t kMostCudnnElements = int64_t{1} << 31;

// As attention_method in backend/target.h.
AttentionMethod choose_attention(const Target& target, const AttentionShape& shape);

}  // namespace shardtune::cuda
