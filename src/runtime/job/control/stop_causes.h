#pragma once
// What asks a job to stop and save: signals, and Slurm's time limit.

#include <array>
#include <csignal>
#include <optional>
#include <string_view>

namespace shardtune::control {

// Catches SIGTERM, SIGUSR1 and SIGINT while it lives. A second SIGINT kills the process.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  // Leaves the signals caught for the rest of the process's life.
  void keep_catching() { restore_ = false; }

  // The name of the signal that came, or nothing.
  static std::string_view received();

 private:
  std::array<struct sigaction, 3> before_{};
  bool restore_ = true;
};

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
