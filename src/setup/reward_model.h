#pragma once
// A classifier with one output that rewards completions. It has an engine of its own, beside the
// policy's, whose plan leaves room for it.

#include <memory>

#include "data/encoding/context.h"
#include "rewards/rewards.h"
#include "setup/runner.h"

namespace shardtune {

// Null unless the policy's objective uses one. It waits for no other rank.
std::shared_ptr<const Setup> set_up_reward_model(const Setup& policy, const Needs& needs);

// What it takes of each rank's device.
int64_t bytes_of_reward_model(const Setup& policy, const Machine& machine);

class RewardModel {
 public:
  // Collective.
  explicit RewardModel(const Runner& policy);

  // Collective, and throws on every rank or on none.
  rewards::Reward score(std::span<const rewards::Completion> completions);

 private:
  std::vector<int32_t> tokens_of(const rewards::Completion& completion) const;
  data::Example example_of(const rewards::Completion& completion);

  const Setup& policy_;
  Runner runner_;
  data::Request request_;
  data::Context context_;
  bool has_cut_ = false;
};

}  // namespace shardtune
