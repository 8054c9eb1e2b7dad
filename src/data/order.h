#pragma once
// Which examples each step trains on: a function of the settings and the step alone.

#include <cstdint>
#include <functional>
#include <tuple>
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
  // Each source's share of an epoch's examples. Without them, an epoch has every example once.
  std::vector<double> weights;
  int64_t repeats = 1;  // how many steps in a row have the same items

  auto fields() {
    return std::tie(global_batch_size, shuffle, seed, pack_tokens, weights, repeats);
  }
};

// The `index`th number of a random order of [0, count). It needs no table, so any step's examples
// are found at once. Stored runs depend on these exact numbers.
int64_t shuffled_index(uint64_t key, int64_t index, int64_t count);

// What batch sizes count: one example, or a pack of whole examples. It holds dataset indices.
using Item = std::vector<int64_t>;
std::vector<int64_t> indices_in(const std::vector<Item>& items);

// Examples with no label are left out, so every step has a loss. Packs are made once and shuffled
// whole, so every epoch has the same number of steps; the last of them may be short.
class Order {
 public:
  Order(const Dataset& dataset, const OrderSettings& settings);
  // For a rank that is sent one.
  Order() = default;
  auto fields() { return std::tie(settings_, pools_, items_per_epoch_, examples_, item_starts_); }

  int64_t items_per_epoch() const { return items_per_epoch_; }
  int64_t steps_per_epoch() const;
  int64_t most_examples_in_an_item() const;
  // Each once, with the most times that one epoch has it.
  void visit_items(const std::function<void(const Item&, int64_t)>& visit) const;

  // The step that comes next. It is the count of steps done, unless a resume changed the batch size
  // or the data.
  int64_t step_at(const DataPosition& position) const;
  DataPosition position_at(int64_t step) const;
  // `step` counts from 0, through the epochs.
  std::vector<Item> items_of_step(int64_t step) const;

 private:
  // A run of items that are drawn in rounds, each in an order of its own.
  struct Pool {
    int64_t first = 0;
    int64_t count = 0;
    int64_t draws = 0;  // in an epoch
  };

  void add_pool(const Dataset& dataset, std::vector<int64_t> examples, double draws);
  Item examples_of(int64_t item) const;
  int64_t item_at(int64_t epoch, int64_t place) const;

  OrderSettings settings_;
  std::vector<Pool> pools_;
  int64_t items_per_epoch_ = 0;
  std::vector<int64_t> examples_;     // item after item
  std::vector<int64_t> item_starts_;  // [items + 1]
};

}  // namespace shardtune::data
