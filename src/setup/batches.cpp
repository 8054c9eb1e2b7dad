#include "setup/batches.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <queue>

#include "core/error.h"
#include "core/math.h"

namespace shardtune {
namespace {

// Beyond this many items, walking through every step would delay the start.
constexpr int64_t kMostItemsToWalk = 500'000;

int64_t work_of(const Bucket& sizes) { return sizes.tokens + sizes.source_tokens; }

// Ties keep their order, so that every rank sorts alike.
std::vector<int64_t> heaviest_first(const std::vector<int64_t>& work) {
  std::vector<int64_t> order(work.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t index) { return work[index]; });
  return order;
}

std::vector<Round> rounds_of(const Examples& examples, std::vector<std::vector<int64_t>> shares,
                             int world_size) {
  std::vector<Round> rounds(ceil_div(std::ssize(shares), world_size));
  shares.resize(rounds.size() * world_size);
  for (size_t i = 0; i < shares.size(); ++i) {
    Round& round = rounds[i / world_size];
    round.sizes = widest(round.sizes, sizes_of(examples, shares[i]));
    round.shares.push_back(std::move(shares[i]));
  }
  return rounds;
}

// Each size is the sum of its `count` largest, or for a length the largest.
Bucket limits_of_largest(std::vector<Bucket> parts, int64_t count) {
  Bucket limits;
  for (const Bucket& part : parts) limits = widest(limits, part);
  const auto last = parts.begin() + std::min(count, std::ssize(parts));
  for (const auto size :
       {&Bucket::tokens, &Bucket::source_tokens, &Bucket::segments, &Bucket::labels}) {
    std::ranges::nth_element(parts, last, std::greater(), size);
    limits.*size =
        std::accumulate(parts.begin(), last, int64_t{0},
                        [&](int64_t sum, const Bucket& part) { return sum + part.*size; });
  }
  return limits;
}

}  // namespace

Bucket sizes_of(const Examples& examples, std::span<const int64_t> indices) {
  Bucket sizes;
  for (const int64_t example : indices) sizes = together(sizes, examples.sizes(example));
  return sizes;
}

std::vector<Round> deal_step(const Examples& examples, const std::vector<data::Item>& items,
                             int world_size, int64_t batch_size) {
  std::vector<int64_t> work;
  work.reserve(items.size());
  for (const data::Item& item : items) work.push_back(work_of(sizes_of(examples, item)));

  // Each item, longest first, joins the lightest share that has room.
  const int64_t share_count = ceil_div(std::ssize(items), world_size * batch_size) * world_size;
  using Load = std::array<int64_t, 3>;  // tokens, the share's index, items
  std::priority_queue<Load, std::vector<Load>, std::greater<>> open;
  for (int64_t share = 0; share < share_count; ++share) open.push({0, share, 0});
  std::vector<std::vector<int64_t>> shares(share_count);
  for (const int64_t item : heaviest_first(work)) {
    const auto [tokens, share, held] = open.top();
    open.pop();
    shares[share].insert(shares[share].end(), items[item].begin(), items[item].end());
    if (held + 1 < batch_size) open.push({tokens + work[item], share, held + 1});
  }
  return rounds_of(examples, std::move(shares), world_size);
}

std::vector<Round> deal_all(const Examples& examples, int world_size, int64_t batch_size,
                            const Bucket& limits) {
  std::vector<int64_t> work(examples.count);
  for (int64_t i = 0; i < examples.count; ++i) work[i] = work_of(examples.sizes(i));

  std::vector<std::vector<int64_t>> shares;
  Bucket sizes;
  for (const int64_t example : heaviest_first(work)) {
    sizes = together(sizes, examples.sizes(example));
    if (shares.empty() || std::ssize(shares.back()) == batch_size || !limits.holds(sizes)) {
      shares.emplace_back();
      sizes = examples.sizes(example);
      ST_ASSERT(limits.holds(sizes));
    }
    shares.back().push_back(example);
  }
  return rounds_of(examples, std::move(shares), world_size);
}

Bucket limits_for(const Examples& examples, int64_t count) {
  std::vector<Bucket> each(examples.count);
  for (int64_t i = 0; i < examples.count; ++i) each[i] = examples.sizes(i);
  return limits_of_largest(std::move(each), count);
}

Bucket limits_for(const Examples& examples, const data::Order& order, int64_t steps, int world_size,
                  int64_t batch_size) {
  if (steps * order.items_per_epoch() / order.steps_per_epoch() > kMostItemsToWalk) {
    std::vector<Bucket> items;
    for (int64_t step = 0; step < order.steps_per_epoch(); ++step) {
      for (const data::Item& item : order.items_of_step(step))
        items.push_back(sizes_of(examples, item));
    }
    return limits_of_largest(std::move(items), batch_size);
  }
  Bucket limits;
  for (int64_t step = 0; step < steps; ++step) {
    for (const Round& round :
         deal_step(examples, order.items_of_step(step), world_size, batch_size)) {
      limits = widest(limits, round.sizes);
    }
  }
  return limits;
}

}  // namespace shardtune
