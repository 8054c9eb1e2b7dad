#pragma once
// A run's metrics as TensorBoard event files, in output_dir/tensorboard.

#include <cstdint>
#include <fstream>
#include <string>

#include "core/files.h"
#include "objectives/metrics/metrics.h"
#include "runtime/job/status.h"

namespace shardtune::trackers {

// Each start of a run writes a file of its own.
class EventFile {
 public:
  // `step` is the one that the run goes on from, or 0. TensorBoard drops what earlier files hold
  // beyond it, since that work is about to be done again.
  EventFile(const Path& output_dir, int64_t step, double (*clock)() = seconds_since_epoch);

  // The row is in the file when this returns.
  void append(const Metrics& row);

 private:
  void write_event(int64_t step, const std::string& fields);

  double (*clock_)();
  Path file_;
  std::ofstream stream_;
};

// For a run that starts afresh. Other programs' files stay.
void remove_event_files(const Path& output_dir);

}  // namespace shardtune::trackers
