#include "graph/decode_spec.h"

#include <algorithm>
#include <bit>

#include "backend/kernel_args.h"
#include "core/math.h"

namespace shardtune {

int64_t pages_for(int64_t tokens) { return ceil_div(tokens, kPageRows); }

int64_t DecodeSpec::pages() const {
  const int64_t apart = sequences * pages_for(length);
  if (!shares_prompts) return apart;
  // The first and the last prompt may each have only some of their samples here.
  const int64_t prompts = ceil_div(sequences, samples) + 1;
  const int64_t own = pages_for(kPageRows + new_tokens);
  return std::min(apart, (prompts * (prompt_length / kPageRows)) + (sequences * own));
}

Bucket DecodeSpec::limits() const {
  const int64_t sources = std::min(sequences, prompt_chunk / std::max<int64_t>(source_length, 1));
  return {.tokens = std::max(sequences, std::min(prompt_chunk, sequences * prompt_length)),
          .source_tokens = std::max<int64_t>(sources, 1) * source_length,
          .segments = sequences,
          .labels = sequences,
          .longest = std::min(std::max(prompt_chunk, sequences), prompt_length),
          .longest_source = source_length};
}

Bucket round_decoding_step(const Bucket& sizes, const Bucket& limits) {
  constexpr int64_t kRowTile = 16;
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(sizes.tokens)));
  const int64_t step = std::max(std::min(power, kRowTile), power / 8);
  const int64_t rows = std::min(round_up(sizes.tokens, step), limits.segments);
  return {.tokens = rows, .segments = rows, .labels = rows, .longest = 1};
}

}  // namespace shardtune
