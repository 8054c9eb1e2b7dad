#pragma once
// How a training step is cut into micro-batches. The result does not depend on it.

#include <optional>

#include "setup/step_examples.h"

namespace shardtune {

struct Cut {
  int64_t items = 0;             // in a micro-batch; 0 to go by `tokens`
  int64_t tokens = 0;            // computed in one, unless a single example has more
  std::optional<Bucket> limits;  // that each must keep; they hold any one example
  std::optional<Sharing> sharing;
};

// The step in the fewest rounds, with tokens spread evenly.
std::vector<Round> deal_step(const StepExamples& step, int teams, const Cut& cut);

}  // namespace shardtune
