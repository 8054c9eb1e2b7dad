#pragma once
// From examples to micro-batches. Every rank derives every rank's share, so none needs to ask.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/dataset.h"
#include "data/order.h"
#include "graph/batch.h"
#include "models/model.h"

namespace shardtune {

// One micro-batch on each rank. A share may be empty.
struct Round {
  std::vector<std::vector<int64_t>> shares;  // indices into the dataset, by rank
  Bucket sizes;                              // holds each of them
};

Bucket sizes_of(const data::Dataset& dataset, std::span<const int64_t> examples);

// A step's items in the fewest rounds of `batch_size` items a rank, with tokens spread evenly.
std::vector<Round> deal_step(const data::Dataset& dataset, const std::vector<data::Item>& items,
                             int world_size, int64_t batch_size);

// The whole dataset, each example once, in shares that `limits` holds and that have at most
// `batch_size` examples. Examples of like length go together.
std::vector<Round> deal_all(const data::Dataset& dataset, int world_size, int64_t batch_size,
                            const Bucket& limits);

// Holds any `count` examples of the dataset.
Bucket limits_for(const data::Dataset& dataset, int64_t count);

// Holds every micro-batch of the first `steps` steps.
Bucket limits_for(const data::Dataset& dataset, const data::Order& order, int64_t steps,
                  int world_size, int64_t batch_size);

// The key from which a step's dropout masks follow.
uint64_t dropout_key(uint64_t seed, int64_t step);

// Shifts the labels, and picks the row that a sequence classifier reads. `dropout` is for training.
MicroBatch make_batch(const data::Dataset& dataset, std::span<const int64_t> examples,
                      const ModelFacts& facts, std::optional<uint64_t> dropout = std::nullopt);

}  // namespace shardtune
