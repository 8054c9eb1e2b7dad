#pragma once
// Everything that a run carries from step to step, and its form in a checkpoint.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>

#include "io/checkpoint/checkpoint.h"
#include "setup/runner.h"
#include "train/health.h"
#include "train/optimizer.h"

namespace shardtune {

inline constexpr int64_t kNoStep = -1;

// For early stopping.
struct Progress {
  double best_metric = std::numeric_limits<double>::quiet_NaN();
  int64_t evaluations_since = 0;
};

// The host's part. It is the same on every rank.
struct RunState {
  int64_t step = 0;  // steps done
  DataPosition position;
  int64_t skipped_steps = 0;
  Health health;
  int64_t evaluated_step = kNoStep;
  int64_t best_step = kNoStep;
  double best_metric = 0;
  Progress progress;
  // Since the last logged row.
  double loss_sum = 0;
  int64_t terms = 0;
  Tally tally;
  std::string feed;  // for a checkpoint; see Feed::state_before

  auto fields() {
    return std::tie(step, position, skipped_steps, health, evaluated_step, best_step, best_metric,
                    progress, loss_sum, terms, tally, feed);
  }
};

RunState run_state_of(const Checkpoint& checkpoint);

// A host copy of the device's part: the parameters, the moments and the StepState, end to end.
class Snapshot {
 public:
  Snapshot(Runner& runner, Optimizer& optimizer);

  // Both wait for the copy.
  void take();
  // Collective: every rank's device gets rank 0's snapshot.
  void put_back();

  // These two touch no device, so another thread may call them.
  void write_to(Checkpoint& checkpoint, const RunState& state) const;
  // Refuses a checkpoint of other parameters. Another optimizer's moments are dropped, with a note.
  void read_from(const Checkpoint& checkpoint, const std::string& source);

 private:
  int64_t parameter_bytes() const;
  int64_t bytes() const {
    return parameter_bytes() + optimizer_.layout().bytes() + int64_t{sizeof(StepState)};
  }
  float* parameters() const { return reinterpret_cast<float*>(memory_.get()); }
  std::byte* moments() const { return memory_.get() + parameter_bytes(); }
  StepState* step_state() const {
    return reinterpret_cast<StepState*>(moments() + optimizer_.layout().bytes());
  }

  Runner& runner_;
  Optimizer& optimizer_;
  Memory memory_;
};

}  // namespace shardtune
