#pragma once
// A place that a run's metrics are copied to. Each kind is a file here, and a row in trackers.cpp.

#include <cstdint>
#include <memory>
#include <string>

#include "train/report/history.h"

namespace shardtune::trackers {

struct Run {
  Path folder;
  std::string name;
  std::string project;      // empty for the tracker's own default
  int64_t step = 0;         // that it goes on from; at 0 a tracker begins a new curve
  report::History history;  // its options, and its rows up to that step
};

enum class Ending : uint8_t { Finished, Stopped, Failed };

// It has a thread to itself, so it may wait, though never without a limit.
class Tracker {
 public:
  virtual ~Tracker() = default;
  // If either throws, it is called again when the run has more to say.
  virtual void begin() = 0;
  virtual void append(const Metrics& row) = 0;
  virtual void end(Ending /*ending*/) {}
};

std::unique_ptr<Tracker> tensorboard(const Run& run);
std::unique_ptr<Tracker> mlflow(const Run& run);
std::unique_ptr<Tracker> wandb(const Run& run);

int64_t step_of(const Metrics& row);
// Without its step, and under the tags of transformers: train/loss, eval/loss.
Metrics tagged(const Metrics& row);

// The name under which a service knows the run. It is kept in the run's folder.
class RunId {
 public:
  // A run that starts afresh forgets the earlier one.
  RunId(const Run& run, std::string_view service);
  const Path& file() const { return file_; }
  // Empty if there is none yet.
  std::string get() const;
  void set(const std::string& id) const { write_file(file_, id); }

 private:
  Path file_;
};

}  // namespace shardtune::trackers
