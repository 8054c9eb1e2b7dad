#include "runtime/job/rank_times.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/median.h"

namespace shardtune {
namespace {

// Sound GPUs of one kind differ by a few percent under a power limit.
constexpr double kSlowFrom = 1.15;
// Where collectives fill the step, a rank's compute is not what to look at.
constexpr double kLeastShareLost = 0.05;

}  // namespace

RankTimes split_times(const std::vector<OwnTime>& ranks) {
  const auto stall = [](const OwnTime& own) { return std::min(own.stall_seconds, own.seconds); };
  const double least = stall(std::ranges::min(ranks, {}, stall));
  RankTimes times;
  for (const OwnTime& own : ranks) {
    times.push_back({.compute_seconds = own.seconds - stall(own),
                     .waiting_seconds = stall(own) - least,
                     .collective_seconds = least,
                     .tokens = static_cast<double>(own.tokens)});
  }
  return times;
}

void blend(RankTimes& mean, const RankTimes& next, double weight) {
  mean.resize(next.size());
  for (size_t rank = 0; rank < next.size(); ++rank) {
    for (const auto& [name, value] : kTimeFields)
      mean[rank].*value += weight * (next[rank].*value - mean[rank].*value);
  }
}

std::optional<SlowRank> find_slow_rank(const RankTimes& ranks) {
  const auto slowest = std::ranges::max_element(ranks, {}, &RankTime::compute_seconds);
  std::vector<double> seconds;
  std::vector<double> tokens;
  for (const RankTime& other : ranks) {
    if (&other == &*slowest || other.tokens == 0 || other.compute_seconds == 0) continue;
    seconds.push_back(other.compute_seconds);
    tokens.push_back(other.tokens);
  }
  if (seconds.empty()) return std::nullopt;
  const double usual = median(seconds);
  if (slowest->share(slowest->compute_seconds - usual) < kLeastShareLost) return std::nullopt;
  const double longer = slowest->compute_seconds / usual;
  if (longer < kSlowFrom * std::max(1.0, slowest->tokens / median(tokens))) return std::nullopt;
  return SlowRank{.rank = static_cast<int>(slowest - ranks.begin()), .excess = longer - 1};
}

std::string describe(const SlowRank& slow, const std::string& host) {
  return fmt::format("rank {}{} is slow: it computes {:.0f}% longer than the median of the others",
                     slow.rank, host.empty() ? "" : " on " + host, 100 * slow.excess);
}

}  // namespace shardtune
