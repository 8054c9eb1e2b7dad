#pragma once
// Deals examples into micro-batches. Every rank derives every team's share, so none needs to ask.

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "graph/batch.h"
#include "objectives/examples.h"

namespace shardtune {

// The indices of one micro-batch's examples. It may be empty.
using Share = std::vector<int64_t>;

// One micro-batch for each team, which without sequence_split is one rank.
struct Round {
  std::vector<Share> shares;    // by team
  Bucket sizes;                 // holds each of them
  int64_t computed_tokens = 0;  // in all of them
};

inline int64_t work_of(const Bucket& sizes) { return sizes.tokens + sizes.source_tokens; }
Bucket sizes_of(const Examples& examples, std::span<const int64_t> indices);

// Indices of `work`. Ties keep their order, so that every rank sorts alike.
std::vector<int64_t> heaviest_first(const std::vector<int64_t>& work);

// Hands the shares to the teams in turn.
std::vector<Round> rounds_of(std::vector<Share> shares, int teams,
                             const std::function<Bucket(const Share&)>& measure);

// Each example once, in shares that `limits` holds and that have at most
// `batch_size` examples. Examples of like length go together.
std::vector<Round> deal_all(const Examples& examples, int teams, int64_t batch_size,
                            const Bucket& limits);

// Holds any `count` of the parts.
Bucket limits_of_largest(std::vector<Bucket> parts, int64_t count);
Bucket limits_for(const Examples& examples, int64_t count);

}  // namespace shardtune
