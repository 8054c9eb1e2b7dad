#pragma once
// An objective's metrics on a dataset. Each example counts once, whatever the batch size and the
// ranks.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "infer/decoding.h"
#include "infer/rollouts.h"
#include "setup/outputs.h"
#include "setup/runner.h"

namespace shardtune {

// Widens `workload` as little as evaluating the validation data needs. Batches are cut to fit a
// training workload, so only an example that is longer than any in training costs memory.
Workload with_evaluation(Workload workload, const Setup& setup);

// Collective. What the objective makes of a whole global batch; see Objective::survey.
Constants survey(Runner& runner, const Examples& examples);

struct Evaluation {
  Metrics metrics;
  Json by_class;                   // see Objective::by_class
  std::vector<Generated> answers;  // if texts were scored
  Outputs outputs;                 // if they were to be kept
  std::optional<Rollout> rollout;  // if the objective samples
};

// Collective, as `interrupted` must be. It is asked between batches, and nothing is returned if it
// says yes. `rollouts` is from rollouts_for.
std::optional<Evaluation> evaluate(Runner& runner, Rollouts* rollouts,
                                   const std::function<bool()>& interrupted,
                                   bool keeps_outputs = false);

}  // namespace shardtune
