#include "runtime/job/control/activity.h"

#include <pthread.h>

#include <utility>

#include "parallel/gpu_progress.h"
#include "parallel/wait_meter.h"

namespace shardtune::control {
namespace {

// The threads of MPI and CUDA wake now and then even in a job that is stuck.
constexpr double kLeastBusyShare = 0.1;

double read_clock(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

// Sets `last` to `now` and returns the growth.
double advance(double& last, double now) { return now - std::exchange(last, now); }

}  // namespace

double steady_seconds() { return read_clock(CLOCK_MONOTONIC); }

Activity::Activity() : sampled_at_(steady_seconds()) {
  ::pthread_getcpuclockid(::pthread_self(), &main_clock_);
}

void Activity::enter(std::string_view phase) {
  const std::lock_guard lock(mutex_);
  phase_ = phase;
  move();
}

void Activity::note_step(double tokens_per_s, int64_t peak_memory_bytes) {
  const std::lock_guard lock(mutex_);
  pulse_.tokens_per_s = tokens_per_s;
  pulse_.peak_memory_bytes = peak_memory_bytes;
  move();
}

Message Activity::latest() {
  const std::lock_guard lock(mutex_);
  pulse_.moves = moves_ + gpu_progress::marks_reached();
  pulse_.waiting = wait_meter::read().waiting ? 1 : 0;
  return {.kind = Kind::Beat, .pulse = pulse_, .text = phase_};
}

Message Activity::beat() {
  if (host_has_worked() && host_work_counts_ && !wait_meter::read().waiting) move();
  return latest();
}

bool Activity::host_has_worked() {
  const double on_main = read_clock(main_clock_);
  const double workers =
      read_clock(CLOCK_PROCESS_CPUTIME_ID) - read_clock(CLOCK_THREAD_CPUTIME_ID) - on_main;
  const double elapsed = advance(sampled_at_, steady_seconds());
  const bool workers_busy = advance(worker_seconds_, workers) > kLeastBusyShare * elapsed;
  return advance(main_seconds_, on_main) > 0 || workers_busy;
}

}  // namespace shardtune::control
