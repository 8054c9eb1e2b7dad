#include "setup/batches.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/error.h"
#include "core/math.h"

namespace shardtune {

std::vector<int64_t> heaviest_first(const std::vector<int64_t>& work) {
  std::vector<int64_t> order(work.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t index) { return work[index]; });
  return order;
}

std::vector<Round> rounds_of(std::vector<Share> shares, int teams,
                             const std::function<Bucket(const Share&)>& measure) {
  std::vector<Round> rounds(ceil_div(std::ssize(shares), teams));
  shares.resize(rounds.size() * teams);
  for (size_t i = 0; i < shares.size(); ++i) {
    Round& round = rounds[i / teams];
    const Bucket sizes = measure(shares[i]);
    round.sizes = widest(round.sizes, sizes);
    round.computed_tokens += work_of(sizes);
    round.shares.push_back(std::move(shares[i]));
  }
  return rounds;
}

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

Bucket sizes_of(const Examples& examples, std::span<const int64_t> indices) {
  Bucket sizes;
  for (const int64_t example : indices) sizes = together(sizes, examples.sizes(example));
  return sizes;
}

std::vector<Round> deal_all(const Examples& examples, int teams, int64_t batch_size,
                            const Bucket& limits) {
  std::vector<int64_t> work(examples.count);
  for (int64_t i = 0; i < examples.count; ++i) work[i] = work_of(examples.sizes(i));

  std::vector<Share> shares;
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
  return rounds_of(std::move(shares), teams,
                   [&](const Share& share) { return sizes_of(examples, share); });
}

Bucket limits_for(const Examples& examples, int64_t count) {
  std::vector<Bucket> each(examples.count);
  for (int64_t i = 0; i < examples.count; ++i) each[i] = examples.sizes(i);
  return limits_of_largest(std::move(each), count);
}

}  // namespace shardtune
