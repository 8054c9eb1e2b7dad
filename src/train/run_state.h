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

// The host memory that rank 0 needs while it saves: the snapshot, its tensors, and the file's
// image.
inline constexpr int kCheckpointCopies = 3;

// Rank 0's host copy of the devices' part: the parameters, the whole optimizer's moments and the
// StepState, end to end. The other ranks hold nothing.
class Snapshot {
 public:
  Snapshot(Runner& runner, Optimizer& optimizer);

  // Both are collective, and wait for the copy.
  void take();
  void put_back();

  // These two are for rank 0. They touch no device, so another thread may call them.
  void write_to(Checkpoint& checkpoint, const RunState& state) const;
  // Refuses a checkpoint of other parameters. Another optimizer's moments are dropped, with a note.
  void read_from(const Checkpoint& checkpoint, const std::string& source);

 private:
  // Some of this rank's device memory.
  struct Place {
    int64_t offset = 0;  // in the snapshot
    std::byte* data = nullptr;
    int64_t bytes = 0;
    bool is_split = false;  // The other ranks' parts follow rank 0's.
  };
  std::vector<Place> places() const;
  void gather_parts(const Place& place);

  int64_t parameter_bytes() const;
  int64_t bytes() const { return parameter_bytes() + layout_.bytes() + int64_t{sizeof(StepState)}; }
  float* parameters() const { return reinterpret_cast<float*>(memory_.get()); }
  std::byte* moments() const { return memory_.get() + parameter_bytes(); }
  StepState* step_state() const {
    return reinterpret_cast<StepState*>(moments() + layout_.bytes());
  }

  Runner& runner_;
  Optimizer& optimizer_;
  MomentLayout layout_;  // not split
  Memory memory_;
};

}  // namespace shardtune
