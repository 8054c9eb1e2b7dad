#pragma once
// One training step after another. The host never waits for the step that it has just queued: it
// builds that step's batches while the one before still runs, and reads each result a step late.

#include <array>
#include <optional>
#include <vector>

#include "data/order.h"
#include "setup/runner.h"
#include "train/optimizer.h"

namespace shardtune {

// All that one step trains on, over all ranks.
struct GlobalBatch {
  Examples examples;
  std::vector<data::Item> items;  // none, if no example has a gradient
  // These two count examples that are left out of `items` too.
  int64_t terms = 0;
  int64_t tokens = 0;
  double sampling_seconds = 0;        // that its examples took to draw and to reward
  double sampling_stall_seconds = 0;  // those of them that this rank spent waiting for others
  // Whether sound weights must have one. It is set where the size of the loss does not tell.
  std::optional<bool> expects_gradient;
};

struct StepResult {
  int64_t step = 0;  // from 1
  double learning_rate = 0;
  int64_t terms = 0;  // of the loss; over all ranks, as are the tokens and the tally
  int64_t tokens = 0;
  int64_t computed_tokens = 0;
  int64_t own_tokens = 0;
  double seconds = 0;  // since the step before ended, or since this one began after a pause
  double sampling_seconds = 0;           // are among those
  double stall_seconds = 0;              // and so are those in which collectives held this rank up
  std::optional<bool> expects_gradient;  // as in GlobalBatch
  StepState state;
  Tally tally;

  double loss() const { return state.loss_sum / static_cast<double>(terms); }
};

// The rounds of a step, as the runner's cut has them.
std::vector<Round> deal_step(const Runner& runner, const Examples& examples,
                             const std::vector<data::Item>& items);
// This rank's part of a round of step `step`.
MicroBatch training_batch(const Runner& runner, const Examples& examples, const Round& round,
                          const Constants& constants, int64_t step);

// All calls are collective.
class Stepper {
 public:
  explicit Stepper(Runner& runner);

  // Queues step `step`, from 1. Returns the result of the one before, unless finish() took it.
  std::optional<StepResult> run(const GlobalBatch& global, int64_t step, double learning_rate);
  // Waits for the last step, and returns its result if that has not been taken.
  std::optional<StepResult> finish();

  Optimizer& optimizer() { return optimizer_; }

 private:
  // Timing the step before the queued one needs the mark of the step before that.
  static constexpr int kSlots = 3;
  struct Mailbox {
    StepState sent;
    StepState received;
    int64_t stalled_ns = 0;  // in all, by the end of the step
  };
  using Reports = std::vector<std::pair<MicroBatch, PendingResults>>;

  Mailbox& mailbox(int slot) { return reinterpret_cast<Mailbox*>(mailboxes_.get())[slot]; }
  void mark_end(int slot);

  Runner& runner_;
  Optimizer optimizer_;
  Memory mailboxes_;  // pinned
  std::array<std::unique_ptr<Event>, kSlots> ends_;
  int slot_ = 0;  // of the last step queued
  std::optional<StepResult> pending_;
  Reports reports_;  // of the pending step
};

}  // namespace shardtune
