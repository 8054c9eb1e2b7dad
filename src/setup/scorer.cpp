#include "setup/scorer.h"

#include "rewards/built_ins.h"

namespace shardtune {

struct Scorer::State {
  const rewards::Settings& settings;
};

Scorer::Scorer(Runner& runner) : state_(new State{runner.setup().options.goal.rewards}) {}

Scorer::~Scorer() = default;

std::vector<rewards::Reward> Scorer::score(std::span<const rewards::Completion> completions) {
  std::vector<rewards::Reward> all = rewards::ask_built_ins(completions, state_->settings);
  rewards::weigh(all, state_->settings);
  return all;
}

}  // namespace shardtune
