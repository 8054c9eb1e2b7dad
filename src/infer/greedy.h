#pragma once
// Greedy decoding of one batch, on the engine's key-value cache.

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "models/facts.h"
#include "runtime/engine/engine.h"

namespace shardtune {

struct Prompt {
  std::vector<int32_t> ids;  // not empty
  int64_t max_new_tokens = 0;
};

struct Answer {
  std::vector<int32_t> ids;  // without the end token
  bool ended = false;        // with an end token, and not at its limit

  auto fields() { return std::tie(ids, ended); }
};

struct GreedyRequest {
  std::vector<Prompt> prompts;  // may be none
  // An encoder's input for each prompt, as in MicroBatch.
  TokenStream source;
  std::vector<float> features;
  std::span<const int32_t> end_ids;
  Suppressed suppressed;  // needs DecodeLimits::suppresses_tokens
  std::function<void()> on_progress;
};

// Collective. A rank that has finished goes on with empty batches, since the others may need its
// shard of the weights.
std::vector<Answer> decode_greedily(Engine& engine, const World& world, GreedyRequest request);

}  // namespace shardtune
