#pragma once
// For an objective whose examples are sampled: completions of prompts, and their rewards.

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "objectives/sampled/sampled_objective.h"
#include "setup/scorer.h"

namespace shardtune {

// Makes room to sample, if the objective does. Without rows, prompts are as long as they may be.
Workload with_rollouts(Workload workload, const Setup& setup);

class Rollouts {
 public:
  // Collective. Starts the rewards. Only a benchmark has none, and each completion then earns its
  // place in its group. Prompts that were not read from rows have no end tokens.
  explicit Rollouts(Runner& runner);

  // Collective, as `interrupted` must be; nothing is returned if that says yes. Every rank gets the
  // whole rollout. A draw follows from the seed, `step` and its place. Throws RewardError.
  std::optional<Rollout> draw(const data::Dataset& dataset, std::span<const int64_t> indices,
                              int64_t step, const std::function<bool()>& interrupted);

  // Null if the model has none.
  const Tokenizer* tokenizer() const { return tokenizer_.get(); }

 private:
  std::vector<rewards::Reward> score(const std::vector<data::Example>& prompts,
                                     const std::vector<Episode>& episodes);

  Runner& runner_;
  const SampledObjective& objective_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::optional<Scorer> scorer_;
};

// Null for an objective whose examples are given.
std::unique_ptr<Rollouts> rollouts_for(Runner& runner);

}  // namespace shardtune
