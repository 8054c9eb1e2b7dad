#pragma once
// Where each rank's time goes in a step, and which rank holds the others up.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace shardtune {

// What one rank knows of a step.
struct OwnTime {
  double seconds = 0;
  double stall_seconds = 0;  // of those, in which collectives held it up
  int64_t tokens = 0;
};

// Of one step, or the mean of several.
struct RankTime {
  double compute_seconds = 0;
  double waiting_seconds = 0;
  double collective_seconds = 0;
  double tokens = 0;

  double seconds() const { return compute_seconds + waiting_seconds + collective_seconds; }
  double share(double part) const { return seconds() > 0 ? part / seconds() : 0; }
};
using RankTimes = std::vector<RankTime>;

struct TimeField {
  const char* name;
  double RankTime::*value;
};
// As status.json names them. A row of metrics has a list for each, with "rank_" before its name.
inline constexpr TimeField kTimeFields[] = {{"compute_seconds", &RankTime::compute_seconds},
                                            {"waiting_seconds", &RankTime::waiting_seconds},
                                            {"collective_seconds", &RankTime::collective_seconds},
                                            {"tokens", &RankTime::tokens}};

// The rank that is held up least has waited for no other, so its stall is what the collectives
// themselves cost. Whatever more a rank has is waiting.
RankTimes split_times(const std::vector<OwnTime>& ranks);

// Moves `mean` towards `next` by `weight`. It may be empty.
void blend(RankTimes& mean, const RankTimes& next, double weight);

struct SlowRank {
  int rank = 0;
  double excess = 0;  // of its compute over the median of the others', as a share of that
};
// The rank that computes longest, if that is much longer than usual and not just for more tokens.
std::optional<SlowRank> find_slow_rank(const RankTimes& ranks);
// A sentence. `host` may be empty.
std::string describe(const SlowRank& slow, const std::string& host);

}  // namespace shardtune
