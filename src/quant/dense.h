#pragma once
// Row-major float matrices on the host, for folding an adapter into its base.

#include <cstdint>
#include <span>
#include <vector>

namespace shardtune {

// [rows, cols] to [cols, rows].
std::vector<float> transposed(std::span<const float> values, int64_t rows, int64_t cols);

// weight [rows, cols] += scale * b [rows, rank] * a [rank, cols].
void add_low_rank(std::span<float> weight, std::span<const float> b, std::span<const float> a,
                  int64_t rank, float scale);

}  // namespace shardtune
