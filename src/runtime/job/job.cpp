#include "runtime/job/job.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <future>
#include <new>
#include <thread>

#include "core/error.h"
#include "core/hash.h"
#include "core/limits.h"
#include "core/log.h"
#include "parallel/environment.h"
#include "runtime/job/control/plane.h"
#include "runtime/job/control/signals.h"
#include "runtime/job/control/time_limit.h"

namespace shardtune {
namespace {

using control::Verdict;

// Call it inside a catch block.
Verdict verdict_on_exception() {
  try {
    throw;
  } catch (const InputError& error) {
    return {kExitRefused, with_limits_at_fault(error.what())};
  } catch (const std::bad_alloc&) {
    return {kExitFailed, with_limits_at_fault("the host is out of memory")};
  } catch (const std::exception& error) {
    return {kExitFailed, with_limits_at_fault(error.what())};
  } catch (...) {
    return {kExitFailed, "an error of unknown type"};
  }
}

// Ends the process if it outlives the default timeout: the control plane cannot watch its own
// start.
class StartGuard {
 public:
  StartGuard()
      : watcher_([started = started_.get_future()] {
          const std::chrono::duration<double> limit(control::kDefaultHangSeconds);
          if (started.wait_for(limit) == std::future_status::ready) return;
          log::error("{} has waited {:g} s for the job's other ranks to start", host_name(),
                     limit.count());
          ::_exit(kExitFailed);
        }) {}
  StartGuard(const StartGuard&) = delete;
  StartGuard& operator=(const StartGuard&) = delete;
  ~StartGuard() { started_.set_value(); }

 private:
  std::promise<void> started_;
  std::jthread watcher_;
};

// There is no channel yet. Of a refusal, which every task of a launch shares, the first task
// speaks, and the rest stay for long enough that the launcher does not kill it before it has.
[[noreturn]] void exit_unconnected(const Verdict& verdict) {
  if (verdict.exit_status == kExitRefused && environment_number("SLURM_PROCID").value_or(0) > 0) {
    std::this_thread::sleep_for(std::chrono::seconds(2));
  } else {
    log::write(log::Level::Error, verdict.message);
  }
  ::_exit(verdict.exit_status);
}

std::string_view line_around(std::string_view text, size_t position) {
  const size_t begin = text.substr(0, position).rfind('\n') + 1;
  return text.substr(begin, text.find('\n', begin) - begin).substr(0, 200);
}

}  // namespace

struct Job::State {
  explicit State(OnStop on_stop) : world(World::join()), plane(world, on_stop) {
    log::set_rank(world.rank(), world.size());
  }

  World world;
  control::Plane plane;
  control::TimeLimit time_limit{environment_number("SLURM_JOB_END_TIME"), seconds_since_epoch()};
};

int Job::run(OnStop on_stop, const std::function<int(Job&)>& body) {
  // Each thread's own heap would reserve 64 MiB, which such a limit counts as used.
  if (memory_left_under_ulimit()) ::mallopt(M_ARENA_MAX, 1);
  const control::StorageFaults storage_faults;
  std::optional<control::StopSignals> signals;
  std::optional<State> state;
  try {
    if (on_stop == OnStop::Save) signals.emplace();
    const StartGuard guard;
    state.emplace(on_stop).plane.connect();
  } catch (...) {
    exit_unconnected(verdict_on_exception());
  }

  int status = kExitFailed;
  try {
    Job job(*state);
    status = body(job);
    std::fflush(stdout);
    status = state->plane.finish(status);
  } catch (...) {
    const Verdict verdict = verdict_on_exception();
    state->plane.give_up(verdict);
    status = verdict.exit_status;
  }
  // Schedulers send more signals after the first, which must not change the status now.
  if (status == kExitStopped && signals) signals->keep_catching();
  return status;
}

int Job::run_as_program(OnStop on_stop, const std::function<int(Job&)>& body) {
  if (on_stop == OnStop::Save) control::defer_stop_signals();
  return run(on_stop, body);
}

const World& Job::world() const { return state_.world; }

std::string Job::bytes_on_root(const std::function<std::string()>& work) {
  std::string result;
  if (world().is_root()) {
    state_.plane.check_claim();
    const bool counted = state_.plane.activity().count_host_work(true);
    result = work();
    state_.plane.activity().count_host_work(counted);
  }
  progress();
  return world().broadcast(result);
}

void Job::require_same(std::string_view what, std::string_view lines) {
  const std::vector<uint64_t> hashes = world().all_gather(hash_text(lines));
  const auto odd =
      std::ranges::find_if(hashes, [&](uint64_t hash) { return hash != hashes.front(); });
  if (odd == hashes.end()) return;

  const int rank = static_cast<int>(odd - hashes.begin());
  const std::string first = world().broadcast(lines, 0);
  const std::string other = world().broadcast(lines, rank);
  const auto position =
      static_cast<size_t>(std::ranges::mismatch(first, other).in1 - first.begin());
  refuse(
      "the ranks do not have the same {}: rank 0 on {} has \"{}\" but rank {} on {} has \"{}\"; "
      "give every rank the same command and the same files",
      what, world().host_of(0), line_around(first, position), rank, world().host_of(rank),
      line_around(other, position));
}

void Job::claim_output(const Path& folder) {
  if (world().is_root()) state_.plane.claim(folder);
  world().barrier();
}

bool Job::should_stop() {
  if (state_.time_limit.is_near(seconds_since_epoch())) {
    state_.plane.want_stop("Slurm's time limit is near");
  }
  return state_.plane.should_stop();
}

void Job::enter(std::string_view phase) { state_.plane.activity().enter(phase); }
void Job::set_hang_timeout(double seconds) { state_.plane.set_hang_timeout(seconds); }
void Job::progress() { state_.plane.activity().move(); }
void Job::report(const StepReport& report) { state_.plane.report(report); }
void Job::note_gpu_in_use() { state_.plane.activity().count_host_work(false); }

}  // namespace shardtune
