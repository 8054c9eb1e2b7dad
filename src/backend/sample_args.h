#pragma once
// Drawing a token from each row of logits.

#include <cmath>
#include <cstdint>

#include "backend/matrix.h"
#include "core/random.h"

namespace shardtune {

// transformers' rules, in the order in which they apply. Each sees only what the last one kept,
// and tokens whose scores tie are kept or dropped together.
struct Filters {
  float repetition_penalty = 1;
  float temperature = 0;  // 0 takes the first largest score, and leaves out the rules below
  int32_t top_k = 0;      // 0 for all
  float top_p = 1;
  float min_p = 0;

  ST_HOST_DEVICE float penalized(float logit) const {
    return logit > 0 ? logit / repetition_penalty : logit * repetition_penalty;
  }
  bool operator==(const Filters&) const = default;
};

// A logit of minus infinity is a token that is never drawn.
struct SampleArgs {
  Matrix logits;       // [rows, vocabulary]
  float soft_cap = 0;  // as in LossArgs
  Filters filters;
  const uint32_t* keys = nullptr;  // [rows, 2]: the low and the high half of each draw's key
  // I32 [rows, any], optional: the tokens that the penalty is for. They may repeat, and the
  // negative ones are padding.
  Matrix seen;
  // [rows]: kNoPrediction if a logit is NaN or infinitely large, or if none is finite.
  int32_t* tokens = nullptr;
  // [rows]: each token's log softmax(logits / log_prob_temperature), before any of the filters.
  float* log_probs = nullptr;
  float log_prob_temperature = 1;
  Workspace workspace;

  ST_HOST_DEVICE uint64_t key_of(int64_t row) const {
    return uint64_t{keys[(2 * row) + 1]} << 32 | keys[2 * row];
  }
  ST_HOST_DEVICE float capped(float logit) const {
    return soft_cap > 0 && fabsf(logit) < INFINITY ? soft_cap * tanhf(logit / soft_cap) : logit;
  }
};

inline int64_t sample_workspace_bytes(int64_t rows, int64_t vocabulary) {
  return rows * vocabulary * size_of(DType::F32);
}

// The token whose score plus this noise is the largest is a draw from the scores' softmax. That
// needs no sort and no running sum, and a score's rounding seldom changes the winner.
ST_HOST_DEVICE inline float gumbel_noise(uint64_t key, int64_t token) {
  // Noise is large where this is small, and there a float keeps all of its bits.
  const float share = (static_cast<float>(random_bits(key, token) >> 32) + 0.5F) * 0x1p-32F;
  return -logf(-log1pf(-fminf(share, 1 - 0x1p-24F)));
}

}  // namespace shardtune
