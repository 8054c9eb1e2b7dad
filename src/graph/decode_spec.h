#pragma once
// A program that decodes: how much it holds, and how it draws.

#include <cstdint>
#include <vector>

#include "backend/sample_args.h"
#include "graph/batch.h"

namespace shardtune {

namespace results {
// For each label.
inline constexpr const char* kDrawnTokens = "drawn tokens";
inline constexpr const char* kDrawnLogProbs = "drawn log-probabilities";
}  // namespace results

struct DecodeSpec {
  int64_t sequences = 0;  // that grow at the same time
  // Each is the most that any sequence has.
  int64_t prompt_length = 0;
  int64_t new_tokens = 0;
  int64_t length = 0;  // of both together
  int64_t source_length = 0;
  int64_t samples = 1;  // that a prompt usually has
  // Whether those share its pages. They cannot if some layer keeps a state.
  bool shares_prompts = true;
  // Prompts are read this many tokens at a time: enough to fill a GPU, with small activations.
  int64_t prompt_chunk = 2048;

  Filters filters;
  float log_prob_temperature = 1;
  std::vector<int32_t> suppressed;
  std::vector<int32_t> suppressed_at_start;  // also, as an answer's first token

  // Of the cache. It is enough for all sequences, so none ever has to give its pages up.
  int64_t pages() const;
  // Holds any micro-batch.
  Bucket limits() const;
};

// How many hold that many tokens.
int64_t pages_for(int64_t tokens);

// Whether each segment has one token, and the encoder nothing to read.
inline bool is_decoding_step(const Bucket& sizes) {
  return sizes.longest == 1 && sizes.source_tokens == 0;
}
// One of a few buckets, each of which is a CUDA graph. They fit closely, since every row reads the
// whole cache of its sequence, and a few rows take other kernels than many.
Bucket round_decoding_step(const Bucket& sizes, const Bucket& limits);

}  // namespace shardtune
