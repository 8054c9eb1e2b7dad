#pragma once
// Copies a run's metrics to the trackers of `report_to`. None can hold up or end the run.

#include <memory>
#include <vector>

#include "options/options.h"
#include "train/trackers/tracker.h"

namespace shardtune::trackers {

class Feed;

class Trackers {
 public:
  // The run's folder must already hold its options, and its rows up to `step`.
  Trackers(const RunSettings& settings, int64_t step);
  Trackers(const Trackers&) = delete;
  Trackers& operator=(const Trackers&) = delete;
  // Waits for what is still to be sent. Without end(), the run has failed.
  ~Trackers();

  void append(const Metrics& row);
  void end(Ending ending);

 private:
  std::vector<std::unique_ptr<Feed>> feeds_;
};

}  // namespace shardtune::trackers
