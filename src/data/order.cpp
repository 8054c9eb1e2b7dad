#include "data/order.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "core/error.h"
#include "core/math.h"
#include "core/random.h"
#include "io/checkpoint/checkpoint.h"

namespace shardtune::data {
namespace {

constexpr uint64_t kPackingStream = ~uint64_t{0};  // no epoch has this number

int64_t length_of(const Dataset& dataset, int64_t index) {
  const Bucket sizes = dataset.sizes(index);
  return std::max(sizes.tokens, sizes.source_tokens);
}

// Unshuffled, examples keep their order and a pack closes when the next does not fit.
std::vector<int64_t> pack_in_order(const Dataset& dataset, const std::vector<int64_t>& examples,
                                   int64_t capacity) {
  std::vector<int64_t> starts;
  int64_t room = 0;
  for (int64_t i = 0; i < std::ssize(examples); ++i) {
    const int64_t length = length_of(dataset, examples[i]);
    if (length > room) {
      starts.push_back(i);
      room = capacity;
    }
    room -= length;
  }
  return starts;
}

// Best fit in a random order. Sorting by length first would save a little more room, but would
// give each step rows of one length.
std::vector<int64_t> pack_by_best_fit(const Dataset& dataset, std::vector<int64_t>& examples,
                                      int64_t capacity, uint64_t key) {
  const int64_t count = std::ssize(examples);
  std::vector<std::pair<int64_t, int64_t>> placed;  // pack and example
  placed.reserve(count);
  std::multimap<int64_t, int64_t> packs_by_room;
  int64_t packs = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t example = examples[shuffled_index(key, i, count)];
    const int64_t length = length_of(dataset, example);
    auto best = packs_by_room.lower_bound(length);
    if (best == packs_by_room.end()) best = packs_by_room.emplace(capacity, packs++);
    const auto [room, pack] = *best;
    packs_by_room.erase(best);
    if (room > length) packs_by_room.emplace(room - length, pack);
    placed.emplace_back(pack, example);
  }
  std::sort(placed.begin(), placed.end());
  std::vector<int64_t> starts;
  for (int64_t i = 0; i < count; ++i) {
    if (i == 0 || placed[i].first != placed[i - 1].first) starts.push_back(i);
    examples[i] = placed[i].second;
  }
  return starts;
}

}  // namespace

// A Feistel network permutes a range of an even number of bits; repeating it until the result is
// under `count` permutes [0, count).
int64_t shuffled_index(uint64_t key, int64_t index, int64_t count) {
  constexpr int kRounds = 8;
  constexpr int kLeastHalfBits = 3;
  const auto limit = static_cast<uint64_t>(count);
  const int half = std::max(kLeastHalfBits, (static_cast<int>(std::bit_width(limit)) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t low = value & mask;
      value = low << half | ((value >> half) ^ (random_bits(key, low * kRounds + round) & mask));
    }
  } while (value >= limit);
  return static_cast<int64_t>(value);
}

Order::Order(const Dataset& dataset, const OrderSettings& settings) : settings_(settings) {
  ST_ASSERT(settings.global_batch_size > 0);
  const std::vector<double>& weights = settings.weights;
  std::vector<std::vector<int64_t>> by_source(std::max<size_t>(weights.size(), 1));
  double total = 0;
  for (int64_t i = 0; i < dataset.size(); ++i) {
    if (dataset.sizes(i).labels == 0) continue;
    by_source.at(weights.empty() ? 0 : dataset.source_of(i)).push_back(i);
    total += 1;
  }
  // Rounding the running sum keeps the epoch at its size.
  double wanted = 0;
  double given = 0;
  for (size_t source = 0; source < by_source.size(); ++source) {
    if (!weights.empty() && by_source[source].empty())
      refuse("train_weights: source {} has no example left to train on", source + 1);
    wanted += weights.empty() ? total : weights[source] * total;
    const double draws = std::round(wanted) - std::exchange(given, std::round(wanted));
    add_pool(dataset, std::move(by_source[source]), draws);
  }
  item_starts_.push_back(std::ssize(examples_));
}

void Order::add_pool(const Dataset& dataset, std::vector<int64_t> examples, double draws) {
  if (examples.empty()) return;
  std::vector<int64_t> starts(examples.size());
  if (settings_.pack_tokens == 0) {
    std::iota(starts.begin(), starts.end(), 0);
  } else if (settings_.shuffle) {
    starts = pack_by_best_fit(dataset, examples, settings_.pack_tokens,
                              random_bits(settings_.seed, kPackingStream));
  } else {
    starts = pack_in_order(dataset, examples, settings_.pack_tokens);
  }
  const double items_each =
      static_cast<double>(starts.size()) / static_cast<double>(examples.size());
  pools_.push_back({std::ssize(item_starts_), std::ssize(starts),
                    std::max<int64_t>(std::llround(draws * items_each), 1)});
  items_per_epoch_ += pools_.back().draws;
  for (const int64_t start : starts) item_starts_.push_back(std::ssize(examples_) + start);
  examples_.insert(examples_.end(), examples.begin(), examples.end());
}

// A source goes on in the next epoch where it stopped, so none of its examples waits for long.
int64_t Order::item_at(int64_t epoch, int64_t place) const {
  if (settings_.shuffle)
    place = shuffled_index(random_bits(settings_.seed, epoch), place, items_per_epoch_);
  if (pools_.size() == 1) return place;
  auto pool = pools_.begin();
  for (; place >= pool->draws; ++pool) place -= pool->draws;
  const int64_t draw = epoch * pool->draws + place;
  if (!settings_.shuffle) return pool->first + draw % pool->count;
  const uint64_t key = random_bits(random_bits(settings_.seed, kPackingStream - 1 - pool->first),
                                   draw / pool->count);
  return pool->first + shuffled_index(key, draw % pool->count, pool->count);
}

int64_t Order::steps_per_epoch() const {
  return ceil_div(items_per_epoch(), settings_.global_batch_size) * settings_.repeats;
}

int64_t Order::most_examples_in_an_item() const {
  int64_t most = 0;
  for (int64_t item = 0; item + 1 < std::ssize(item_starts_); ++item) {
    most = std::max(most, item_starts_[item + 1] - item_starts_[item]);
  }
  return most;
}

Item Order::examples_of(int64_t item) const {
  return {examples_.begin() + item_starts_[item], examples_.begin() + item_starts_[item + 1]};
}

void Order::visit_items(const std::function<void(const Item&, int64_t)>& visit) const {
  for (const Pool& pool : pools_) {
    // An epoch may begin in the middle of a round.
    const int64_t rounds =
        ceil_div(pool.draws, pool.count) + (pool.draws % pool.count == 0 ? 0 : 1);
    for (int64_t item = pool.first; item < pool.first + pool.count; ++item)
      visit(examples_of(item), rounds);
  }
}

int64_t Order::step_at(const DataPosition& position) const {
  return position.epoch * steps_per_epoch() +
         std::min(steps_per_epoch(), position.examples / settings_.global_batch_size);
}

DataPosition Order::position_at(int64_t step) const {
  return {.epoch = step / steps_per_epoch(),
          .examples = step % steps_per_epoch() * settings_.global_batch_size};
}

std::vector<Item> Order::items_of_step(int64_t step) const {
  const int64_t count = items_per_epoch();
  ST_ASSERT(step >= 0 && count > 0);
  const int64_t first = step % steps_per_epoch() / settings_.repeats * settings_.global_batch_size;
  std::vector<Item> items;
  for (int64_t i = first; i < std::min(first + settings_.global_batch_size, count); ++i) {
    items.push_back(examples_of(item_at(step / steps_per_epoch(), i)));
  }
  return items;
}

std::vector<int64_t> indices_in(const std::vector<Item>& items) {
  std::vector<int64_t> indices;
  for (const Item& item : items) indices.insert(indices.end(), item.begin(), item.end());
  return indices;
}

}  // namespace shardtune::data
