#pragma once
// Stopping before Slurm's time limit.

#include <optional>

namespace shardtune::control {

// Says when too little of the job's time is left to go on. Times are seconds since the epoch.
class TimeLimit {
 public:
  // An `end` that has already passed is left over from another job, and is ignored.
  TimeLimit(std::optional<double> end, double now);

  // Call it at every stopping point: it leaves room for the longest gap between two, and to save.
  bool is_near(double now);

 private:
  std::optional<double> end_;
  double saving_seconds_ = 0;
  double longest_gap_ = 0;
  std::optional<double> last_point_;
};

}  // namespace shardtune::control
