#pragma once
// An estimate of how fast a planned run will train on a card.

#include "plan/speed.h"
#include "setup/planning.h"

namespace shardtune {

// Without loading, evaluating and saving.
struct Pace {
  double tokens_per_s = 0;  // of all ranks
  double step_seconds = 0;
  RunTime micro_batch;  // the longest
};

Pace estimate_pace(const Setup& setup, const Steps& steps, const PlannedModel& planned,
                   const Card& card);

}  // namespace shardtune
