#pragma once
// How much better each completion did than the others of its prompt, and the figures of that.

#include <vector>

#include "objectives/metrics/metrics.h"
#include "objectives/metrics/tally.h"
#include "objectives/sampled/rollout.h"

namespace shardtune::objectives {

// The deviation that advantages are divided by.
enum class RewardScale : uint8_t { Group, Batch, None };

// One for each episode, and exactly 0 for one with no reward or in a group of equal ones. Adds the
// figures of the rewards and of the completions' lengths to `tally`, as those of one step.
std::vector<double> advantages_of(const Rollout& rollout, int64_t group_size, RewardScale scale,
                                  Tally& tally);

// Each is a mean over the tally's steps.
Metrics rollout_metrics(const Tally& tally);

}  // namespace shardtune::objectives
