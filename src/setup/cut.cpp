#include "setup/cut.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <queue>

#include "core/math.h"

namespace shardtune {
namespace {

// Attention copies a shared token's keys for each sequence, so those need a bound too.
constexpr int64_t kMostSharedPerComputed = 15;
// What one more round costs, in tokens.
constexpr int64_t kRoundCost = 300;

bool keeps_to(const Cut& cut, const Bucket& sizes) {
  return work_of(sizes) <= cut.tokens &&
         sizes.shared_tokens <= kMostSharedPerComputed * cut.tokens &&
         (!cut.limits || cut.limits->holds(sizes));
}

// Each group, heaviest first, joins the lightest of `count` shares that has room.
std::vector<Share> spread(const StepExamples& step, const std::vector<Share>& groups, int64_t count,
                          int64_t most_groups, int64_t (*weigh)(const Bucket&)) {
  std::vector<int64_t> work;
  work.reserve(groups.size());
  for (const Share& group : groups) work.push_back(weigh(step.sizes(group)));

  using Load = std::array<int64_t, 3>;  // tokens, the share's index, groups
  std::priority_queue<Load, std::vector<Load>, std::greater<>> open;
  for (int64_t share = 0; share < count; ++share) open.push({0, share, 0});
  std::vector<Share> shares(count);
  for (const int64_t group : heaviest_first(work)) {
    const auto [tokens, share, held] = open.top();
    open.pop();
    shares[share].insert(shares[share].end(), groups[group].begin(), groups[group].end());
    if (held + 1 < most_groups) open.push({tokens + work[group], share, held + 1});
  }
  for (Share& share : shares) share = step.arranged(std::move(share));
  return shares;
}

std::vector<Share> spread_within(const StepExamples& step, int teams, const Cut& cut) {
  std::vector<Share> singles;
  int64_t total = 0;
  for (int64_t place = 0; place < step.count(); ++place) {
    singles.push_back({place});
    total += std::min(cut.tokens, work_of(step.sizes(singles.back())));
  }
  const auto fits = [&](const Share& share) {
    return share.size() <= 1 || keeps_to(cut, step.sizes(share));
  };
  for (int64_t rounds = ceil_div(total, cut.tokens * teams);; rounds += ceil_div(rounds, 16)) {
    std::vector<Share> shares = spread(step, singles, rounds * teams, step.count(), work_of);
    if (std::ranges::all_of(shares, fits)) return shares;
  }
}

std::vector<Share> runs_of(const StepExamples& step, const Share& places, const Cut& cut) {
  std::vector<Share> runs;
  Bucket sizes;
  for (const int64_t place : places) {
    if (!runs.empty()) sizes = together(sizes, step.sizes_after(runs.back().back(), place));
    if (runs.empty() || !keeps_to(cut, sizes)) {
      runs.emplace_back();
      sizes = step.sizes({place});
    }
    runs.back().push_back(place);
  }
  return runs;
}

// Keeps examples that begin alike together, at some cost in evenness.
std::vector<Share> even_runs(const StepExamples& step, int teams, Cut cut) {
  Share places(step.count());
  std::iota(places.begin(), places.end(), 0);
  places = step.arranged(std::move(places));
  const int64_t count = round_up(std::ssize(runs_of(step, places, cut)), teams);
  for (int64_t too_few = 0; cut.tokens - too_few > 1;) {
    Cut trial = cut;
    trial.tokens = std::midpoint(too_few, cut.tokens);
    (std::ssize(runs_of(step, places, trial)) <= count ? cut.tokens : too_few) = trial.tokens;
  }
  return runs_of(step, places, cut);
}

int64_t cost_of(const std::vector<Round>& rounds) {
  int64_t cost = 0;
  for (const Round& round : rounds) cost += work_of(round.sizes) + kRoundCost;
  return cost;
}

}  // namespace

std::vector<Round> deal_step(const StepExamples& step, int teams, const Cut& cut) {
  const auto in_rounds = [&](std::vector<Share> shares) {
    return rounds_of(std::move(shares), teams,
                     [&](const Share& share) { return step.sizes(share); });
  };
  std::vector<Round> rounds;
  if (cut.items > 0) {
    const int64_t count = round_up(ceil_div(std::ssize(step.items()), cut.items), teams);
    // The plan's limits are those of the same shares without sharing.
    const auto whole = [](const Bucket& sizes) { return work_of(sizes) + sizes.shared_tokens; };
    rounds = in_rounds(spread(step, step.items(), count, cut.items, whole));
  } else {
    rounds = in_rounds(spread_within(step, teams, cut));
    if (step.shares_across_examples())
      rounds = std::ranges::min(rounds, in_rounds(even_runs(step, teams, cut)), {}, cost_of);
  }
  for (Round& round : rounds) {
    for (Share& share : round.shares) {
      for (int64_t& place : share) place = step.index_at(place);
    }
  }
  return rounds;
}

}  // namespace shardtune
