#pragma once
// In a causal model, sequences that begin alike have the same states there. A sequence then takes
// its first rows from the one before it, and only the rest is computed.

#include <cstdint>
#include <span>

#include "graph/batch.h"

namespace shardtune {

// What a model's states depend on, besides the tokens so far.
struct Sharing {
  bool has_dropout = false;          // whose masks differ between examples
  int64_t short_length = INT64_MAX;  // longer examples take other rope frequencies

  bool is_long(int64_t full_length) const { return full_length > short_length; }
};

// How many of `next`'s tokens take their rows from `before`. The last one never does, so that no
// segment is empty.
int64_t shared_length(std::span<const int32_t> before, std::span<const int32_t> next);

// Fills in `computed_rows`.
void share_rows(TokenStream& tokens, const Sharing& sharing);

}  // namespace shardtune
