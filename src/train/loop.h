#pragma once
// The training loop: steps, and the logging, evaluating and saving between them.

#include <functional>
#include <optional>

#include "data/order.h"
#include "train/display.h"
#include "train/run_folder.h"
#include "train/stepper.h"

namespace shardtune {

// Called on rank 0 with each row of metrics.jsonl.
using RowObserver = std::function<void(const Metrics&)>;

// How far through the data a run is, and how far it will go.
struct Course {
  Course(const data::Dataset& dataset, const Options& options);

  // The step of `order` that comes next. It is the count of steps done, unless a resume changed
  // the batch size or the data.
  int64_t index_of(const DataPosition& position) const;
  DataPosition position_of(int64_t index) const;
  int64_t total_steps(const RunState& state) const;

  const Options& options;
  data::Order order;
};

// Every rank runs one. `folder` is null on all but rank 0.
class Loop {
 public:
  Loop(Runner& runner, const data::TrainingData& data, const Course& course, RunFolder* folder,
       RowObserver observer);
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  // Returns false if the job was told to stop first. Either way the last step is saved.
  bool run();
  const RunState& state() const { return state_; }

 private:
  RunState restore();
  void take_step();
  void record(const std::optional<StepResult>& result);
  void note_skipped(const StepResult& result);
  void log_window(const StepResult& result);
  void emit(const Metrics& row);
  bool is_due(const std::string& strategy, int64_t interval) const;
  bool evaluation_is_due() const;
  bool conclude_step();
  bool evaluate_now();
  void save();

  Runner& runner_;
  Job& job_;
  const Options& options_;
  const data::TrainingData& data_;
  const Course& course_;
  RunFolder* folder_;
  RowObserver observer_;
  Stepper stepper_;
  std::optional<Snapshot> snapshot_;
  bool is_saved_ = false;
  RunState state_;
  int64_t total_steps_;
  int64_t first_index_;  // of the course, less the steps done
  Display display_;
  int64_t skipped_in_a_row_ = 0;
  int64_t peak_bytes_ = 0;

  // Since the last logged row.
  struct Window {
    int64_t tokens = 0;
    double seconds = 0;
    std::optional<double> grad_norm;
  } window_;
};

}  // namespace shardtune
