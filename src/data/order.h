#pragma once
// Which examples each step trains on: a function of the settings and the step alone.

#include <cstdint>
#include <vector>

#include "data/dataset.h"

namespace shardtune {
struct DataPosition;
}

namespace shardtune::data {

struct OrderSettings {
  int64_t global_batch_size = 1;  // in items
  bool shuffle = true;
  uint64_t seed = 42;
  int64_t pack_tokens = 0;  // with packing, max_length
};

// The `index`th number of a random order of [0, count). It needs no table, so any step's examples
// are found at once. Stored runs depend on these exact numbers.
int64_t shuffled_index(uint64_t key, int64_t index, int64_t count);

// What batch sizes count: one example, or a pack of whole examples. It holds dataset indices.
using Item = std::vector<int64_t>;

// Examples with no label are left out, so every step has a loss. Packs are made once and shuffled
// whole, so every epoch has the same number of steps; the last of them may be short.
class Order {
 public:
  Order(const Dataset& dataset, const OrderSettings& settings);

  int64_t items_per_epoch() const { return static_cast<int64_t>(item_starts_.size()) - 1; }
  int64_t steps_per_epoch() const;
  int64_t most_examples_in_an_item() const;

  // The step that comes next. It is the count of steps done, unless a resume changed the batch size
  // or the data.
  int64_t step_at(const DataPosition& position) const;
  DataPosition position_at(int64_t step) const;
  // `step` counts from 0, through the epochs.
  std::vector<Item> items_of_step(int64_t step) const;

 private:
  OrderSettings settings_;
  std::vector<int64_t> examples_;     // item after item
  std::vector<int64_t> item_starts_;  // [items + 1]
};

}  // namespace shardtune::data
