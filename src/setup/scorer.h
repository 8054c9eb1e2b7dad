#pragma once
// All of a run's rewards, on all of its ranks.

#include <memory>
#include <stdexcept>

#include "rewards/rewards.h"
#include "setup/runner.h"

namespace shardtune {

// A reward has failed. Every rank throws the same one, so the run can still be saved.
class RewardError : public std::runtime_error {
 public:
  RewardError(const std::string& message, bool after_stop_signal)
      : std::runtime_error(message), is_stop(after_stop_signal) {}

  bool is_stop;  // A signal has asked the job to stop, so it ends as stopped and not as failed.
};

class Scorer {
 public:
  // Collective. Starts this rank's reward_command, and refuses one that cannot start.
  explicit Scorer(Runner& runner);
  ~Scorer();

  // Collective. Every rank gives all the completions, scores a share, and gets all the scores.
  // The rewards have the same names and order in every call. Throws RewardError.
  std::vector<rewards::Reward> score(std::span<const rewards::Completion> completions);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardtune
