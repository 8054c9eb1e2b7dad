#pragma once
// One rank's end of the control plane. It sends heartbeats, and ends the process when the job
// cannot go on. On rank 0 it also supervises the others and keeps the job's status.

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "parallel/world.h"
#include "runtime/job/control/activity.h"
#include "runtime/job/control/network.h"
#include "runtime/job/control/stop_agreement.h"
#include "runtime/job/control/supervisor.h"
#include "runtime/job/job.h"
#include "runtime/job/output_claim.h"

namespace shardtune::control {

inline constexpr double kDefaultHangSeconds = 600;

class Plane {
 public:
  Plane(const World& world, OnStop on_stop);
  // Collective.
  void connect();

  Activity& activity() { return activity_; }
  void set_hang_timeout(double seconds) { hang_timeout_ = seconds; }
  void report(const StepReport& report);
  // On rank 0.
  void claim(const Path& folder);
  void check_claim();

  void want_stop(const std::string& reason) { stop_.want(reason); }
  bool should_stop();

  // Collective. Returns the highest status of any rank.
  int finish(int exit_status);
  // Ends the job for an error on this rank. It returns only in a job of one process.
  void give_up(const Verdict& trouble);

 private:
  // These run on the control thread.
  void hear(int rank, const Message& message);
  void lose(int rank);
  void tick();
  void beat();
  void watch_storage();
  void watch_root();
  void end_job(const Verdict& verdict);

  void notice_signal();
  void report_trouble(const Verdict& trouble);
  JobStatus status();
  // Prints the verdict and leaves it in the status.
  void conclude(const Verdict& verdict);

  const World& world_;
  OnStop on_stop_;
  Activity activity_;
  StopAgreement stop_;
  std::atomic<double> hang_timeout_ = kDefaultHangSeconds;
  std::atomic<bool> finished_ = false;

  // Guards all of the next group.
  std::recursive_mutex mutex_;
  Supervisor supervisor_;
  JobStatus status_;
  RankTimes times_;
  std::unique_ptr<OutputClaim> claim_;
  std::optional<Verdict> own_trouble_;
  bool concluded_ = false;

  // The control thread's own. Its clock stands still while the process is suspended.
  double now_ = 0;
  double last_tick_ = steady_seconds();
  double next_beat_ = 0;
  double next_status_ = 0;
  RankView root_;
  std::optional<double> exit_at_;
  int exit_status_ = kExitFailed;

  Network network_;  // last, so that its thread stops first
};

}  // namespace shardtune::control
