#pragma once
// The training loop: steps, and the logging, evaluating and saving between them.

#include <functional>
#include <optional>

#include "data/order.h"
#include "train/display.h"
#include "train/feed.h"
#include "train/run_folder.h"
#include "train/stepper.h"

namespace shardtune {

// Called on rank 0 with each row of metrics.jsonl.
using RowObserver = std::function<void(const Metrics&)>;

data::Order order_of(const data::Dataset& dataset, const Setup& setup);

// The steps that a run will have done when it ends.
int64_t total_steps(const data::Order& order, const BatchSettings& batch, const RunState& state);

// Every rank runs one. `folder` is null on all but rank 0.
class Loop {
 public:
  Loop(Runner& runner, const data::Order& order, RunFolder* folder, RowObserver observer);
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  // Returns false if the job was told to stop first. Either way the last step is saved.
  // Fails if the run has diverged, or a reward has failed.
  bool run();
  const RunState& state() const { return state_; }

 private:
  RunState restore();
  bool take_steps();
  bool take_step();
  bool is_logged(int64_t step) const;
  void show_progress(const StepResult& result);
  void compare_times(const StepResult& result);
  void record(std::optional<StepResult> result);
  void note_skipped(const StepResult& result);
  StepResult try_batch(int64_t index, int64_t step);
  void check_last_weights();
  void log_window(const StepResult& result);
  void emit(const Metrics& row, const RankTimes& times = {});
  bool is_due(Strategy strategy, int64_t interval, int64_t per_epoch) const;
  bool evaluation_is_due() const;
  bool conclude_step();
  bool evaluate_now();
  void judge(double metric);
  void end_if_out_of_patience();
  void save();

  Runner& runner_;
  Job& job_;
  const Options& options_;
  const data::Order& order_;
  RunFolder* folder_;
  RowObserver observer_;
  std::unique_ptr<Rollouts> rollouts_;
  std::unique_ptr<Feed> feed_;
  Stepper stepper_;
  Snapshot snapshot_;
  bool is_saved_ = false;
  bool runs_ahead_ = false;
  RunState state_;
  int64_t total_steps_;
  int64_t first_index_;  // of the order, less the steps done
  Display display_;
  int64_t peak_bytes_ = 0;
  int64_t steps_timed_ = 0;
  RankTimes recent_times_;

  // Since the last logged row.
  struct Window {
    int64_t tokens = 0;
    double seconds = 0;
    std::optional<double> grad_norm;
    int64_t steps = 0;
    RankTimes times;
  } window_;
};

}  // namespace shardtune
