#pragma once
// Deals examples into micro-batches. Every rank derives every rank's share, so none needs to ask.

#include <cstdint>
#include <span>
#include <vector>

#include "data/order.h"
#include "graph/batch.h"
#include "objectives/examples.h"

namespace shardtune {

// One micro-batch on each rank. A share may be empty.
struct Round {
  std::vector<std::vector<int64_t>> shares;  // indices of examples, by rank
  Bucket sizes;                              // holds each of them
};

Bucket sizes_of(const Examples& examples, std::span<const int64_t> indices);

// A step's items in the fewest rounds of `batch_size` items a rank, with tokens spread evenly.
std::vector<Round> deal_step(const Examples& examples, const std::vector<data::Item>& items,
                             int world_size, int64_t batch_size);

// Each example once, in shares that `limits` holds and that have at most
// `batch_size` examples. Examples of like length go together.
std::vector<Round> deal_all(const Examples& examples, int world_size, int64_t batch_size,
                            const Bucket& limits);

// Holds any `count` of the examples.
Bucket limits_for(const Examples& examples, int64_t count);

// Holds every micro-batch of the first `steps` steps.
Bucket limits_for(const Examples& examples, const data::Order& order, int64_t steps, int world_size,
                  int64_t batch_size);

}  // namespace shardtune
