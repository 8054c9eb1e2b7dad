#pragma once
// What a plan hands to the engine.

#include "core/math.h"
#include "graph/program.h"
#include "parallel/shards.h"

namespace shardtune {

struct Programs {
  ShardLayout shards;
  std::vector<Program> table;  // in the order of PlanRequest::programs
  // The programs and the loader take turns in one arena.
  int64_t arena_bytes = 0;
  int64_t host_arena_bytes = 0;

  int64_t input_bytes() const;  // the most of any program
};

// Batches and stored weights reach a GPU through rings of pinned buffers.
inline constexpr int kBatchesInFlight = 4;
inline constexpr int kLoadsInFlight = 2;
inline constexpr int64_t kLargestLoadBytes = 64 * kMiB;
int64_t pinned_staging_bytes(const Programs& programs, const std::vector<Weight>& weights);

// A dense matrix is loaded this many rows at a time, and any other whole.
int64_t rows_per_load(const PackedLayout& layout);

// The part of the arena in which stored values wait to be packed.
int64_t staging_bytes(const std::vector<Weight>& weights);

}  // namespace shardtune
