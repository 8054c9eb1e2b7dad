#pragma once
// What one rank knows of its own progress, for its heartbeats.

#include <atomic>
#include <cstdint>
#include <ctime>
#include <mutex>
#include <string>
#include <string_view>

#include "runtime/job/control/message.h"

namespace shardtune::control {

double steady_seconds();

// Make it on the thread that does the job's work. After that, any thread may call it.
class Activity {
 public:
  Activity();

  void move() { ++moves_; }
  void enter(std::string_view phase);
  void note_step(double tokens_per_s, int64_t peak_memory_bytes);

  // Whether processor time spent outside collectives shows that the rank is getting somewhere.
  // Returns the setting that it replaces.
  bool count_host_work(bool counts) { return host_work_counts_.exchange(counts); }

  // The rank's phase and pulse, as a Beat.
  Message latest();
  // The same, after looking for work on the host. Call it on the control thread, whose own
  // processor time it leaves out.
  Message beat();

 private:
  bool host_has_worked();

  std::atomic<int64_t> moves_ = 0;
  std::atomic<bool> host_work_counts_ = true;

  std::mutex mutex_;
  std::string phase_ = "starting";
  Pulse pulse_;

  clockid_t main_clock_{};
  double sampled_at_;
  double main_seconds_ = 0;
  double worker_seconds_ = 0;
};

}  // namespace shardtune::control
