#include "runtime/job/control/plane.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "core/log.h"
#include "parallel/environment.h"
#include "parallel/link_watch.h"
#include "runtime/job/control/signals.h"

namespace shardtune::control {
namespace {

constexpr double kLongestTickSeconds = 1;
// How long rank 0 stays for its last message to arrive.
constexpr double kPartingSeconds = 2;
// When rank 0 is lost, rank 1 says so. The rest do too if the launcher has not ended them by now.
constexpr double kDeputySeconds = 5;

std::vector<std::string> hosts_of(const World& world) {
  std::vector<std::string> hosts(world.size());
  for (int rank = 0; rank < world.size(); ++rank) hosts[rank] = world.host_of(rank);
  return hosts;
}

// No destructor or exit handler runs: any of them might wait for a rank that is gone.
[[noreturn]] void exit_now(int status) {
  if (::ftrylockfile(stdout) == 0) std::fflush(stdout);
  ::_exit(status);
}

void print(const Verdict& verdict) {
  if (verdict.message.empty() || verdict.is_printed) return;
  log::set_rank(0, 1);  // the message names the rank at fault, which need not be this one
  log::write(verdict.exit_status == kExitStopped ? log::Level::Info : log::Level::Error,
             verdict.message);
}

}  // namespace

Plane::Plane(const World& world, OnStop on_stop)
    : world_(world),
      on_stop_(on_stop),
      stop_(world.size(), [this](int rank, Message sent) { network_.send(rank, std::move(sent)); }),
      supervisor_(hosts_of(world)),
      status_{.slurm_job = environment_text("SLURM_JOB_ID"),
              .pid = ::getpid(),
              .started_at = seconds_since_epoch()},
      times_(world.size()),
      root_{.host = world.host_of(0)},
      network_(world.rank(), world.size()) {}

void Plane::connect() {
  if (world_.size() > 1) {
    Invitation invitation;
    if (world_.is_root()) {
      const bool one_host = std::ranges::count(hosts_of(world_), root_.host) == world_.size();
      invitation = network_.listen(one_host);
      status_.control_port = invitation.port;
    }
    invitation = Invitation::decode(world_.broadcast(invitation.encode()));
    if (!world_.is_root()) {
      if (host_name() == root_.host) invitation.addresses = {"127.0.0.1"};
      network_.connect(invitation);
    }
  }
  network_.start({.on_message = [this](int rank, const Message& message) { hear(rank, message); },
                  .on_lost = [this](int rank) { lose(rank); },
                  .on_tick = [this] { tick(); }});
  world_.barrier();
}

void Plane::report(const StepReport& report) {
  activity_.note_step(report.tokens_per_s, report.peak_memory_bytes);
  const std::lock_guard lock(mutex_);
  status_.step = report.step;
  status_.total_steps = report.total_steps;
  if (report.loss) status_.loss = report.loss;
  if (report.seconds_left) status_.seconds_left = report.seconds_left;
  if (!report.times.empty()) times_ = report.times;
}

void Plane::claim(const Path& folder) {
  auto claim = std::make_unique<OutputClaim>(folder);
  const std::lock_guard lock(mutex_);
  claim_ = std::move(claim);
  claim_->publish(status());
}

// Only the job's own thread sets claim_, so it needs no lock, under which it must not touch a disk.
void Plane::check_claim() {
  if (claim_ && !claim_->renew()) claim_->fail_if_lost();
}

void Plane::notice_signal() {
  const std::string_view signal = StopSignals::received();
  if (on_stop_ != OnStop::Save || signal.empty() || finished_) return;
  stop_.want(world_.size() == 1 ? fmt::format("received {}", signal)
                                : fmt::format("rank {} received {}", world_.rank(), signal));
}

bool Plane::should_stop() {
  activity_.move();
  if (claim_) claim_->fail_if_lost();
  notice_signal();
  return stop_.reach_point();
}

int Plane::finish(int exit_status) {
  activity_.enter("finishing");
  network_.send(0, activity_.latest());
  exit_status = static_cast<int>(world_.max(exit_status));
  finished_ = true;
  if (world_.is_root()) conclude({.exit_status = exit_status});
  // Past this, every rank knows that a connection that closes is no death.
  world_.barrier();
  return exit_status;
}

void Plane::give_up(const Verdict& trouble) {
  if (world_.size() == 1) {
    finished_ = true;
    return conclude(trouble);
  }
  report_trouble(trouble);
  for (;;) ::pause();  // until the control thread ends the process
}

void Plane::report_trouble(const Verdict& trouble) {
  const std::lock_guard lock(mutex_);
  if (own_trouble_) return;
  own_trouble_ = trouble;
  network_.send(0, activity_.latest());
  network_.send(0, {.kind = Kind::Trouble, .number = trouble.exit_status, .text = trouble.message});
}

void Plane::hear(int rank, const Message& message) {
  const std::lock_guard lock(mutex_);
  if (exit_at_) return;
  if (message.kind == Kind::Exit) exit_now(static_cast<int>(message.number));
  if (message.kind != Kind::Beat && message.kind != Kind::Trouble) {
    if (stop_.hear(message) && !finished_) {
      end_job({kExitStopped, "training had not begun, so there is nothing new to save"});
    }
  } else if (world_.is_root()) {
    supervisor_.hear(rank, message, now_);
  } else {
    root_.heard_at = now_;
    root_.phase = message.text;
  }
}

void Plane::lose(int rank) {
  const std::lock_guard lock(mutex_);
  if (finished_) return;
  supervisor_.lose(rank);
  root_.lost = rank == 0;
}

void Plane::tick() {
  const std::lock_guard lock(mutex_);
  const double time = steady_seconds();
  const double gap = time - std::exchange(last_tick_, time);
  now_ += std::min(gap, kLongestTickSeconds);
  if (gap > hang_timeout_ / 2) supervisor_.note_own_silence(now_);
  if (!world_.is_root()) watch_root();
  if (exit_at_) {
    const auto left = std::ranges::count(supervisor_.ranks(), true, &RankView::lost);
    if (now_ >= *exit_at_ || (world_.is_root() && left == world_.size() - 1))
      exit_now(exit_status_);
    return;
  }

  if (now_ >= next_beat_) beat();
  watch_storage();
  if (world_.is_root()) {
    if (const auto verdict = supervisor_.judge(now_, hang_timeout_)) return end_job(*verdict);
    if (claim_ && now_ >= next_status_) {
      next_status_ = now_ + kStatusSeconds;
      claim_->publish(status());
    }
  }
  if (!root_.lost) notice_signal();
}

void Plane::beat() {
  next_beat_ = now_ + std::min(0.5, hang_timeout_ / 8);
  const Message message = activity_.beat();
  const int listeners = world_.is_root() ? world_.size() : 1;
  for (int rank = 0; rank < listeners; ++rank) network_.send(rank, message);
  if (const std::string fault = link_fault(); !fault.empty()) report_trouble({kExitFailed, fault});
}

void Plane::watch_storage() {
  const std::optional<Path> file = StorageFaults::lost_file();
  if (!file) return;
  report_trouble({kExitFailed, fmt::format("{}: it was cut short or became unreadable while in "
                                           "use; run the command again",
                                           file->string())});
}

void Plane::watch_root() {
  const std::optional<Verdict> verdict = judge_silence(0, root_, now_, hang_timeout_);
  if (!verdict) return;
  if (!exit_at_) exit_at_ = now_ + (world_.rank() == 1 ? 0 : kDeputySeconds);
  if (now_ < *exit_at_) return;
  if (own_trouble_) log::write(log::Level::Error, own_trouble_->message);
  print(*verdict);
}

void Plane::end_job(const Verdict& verdict) {
  conclude(verdict);
  exit_status_ = verdict.exit_status;
  exit_at_ = now_ + kPartingSeconds;
  for (int rank = 1; rank < world_.size(); ++rank) {
    network_.send(rank, {.kind = Kind::Exit, .number = verdict.exit_status});
  }
}

JobStatus Plane::status() {
  JobStatus status = status_;
  status.updated_at = seconds_since_epoch();
  const Message own = activity_.latest();
  for (const RankView& view : supervisor_.ranks()) {
    const bool is_own = status.ranks.empty();
    const Pulse& pulse = is_own ? own.pulse : view.pulse;
    status.ranks.push_back({.host = view.host,
                            .phase = is_own ? own.text : view.phase,
                            .tokens_per_s = pulse.tokens_per_s,
                            .peak_memory_bytes = pulse.peak_memory_bytes,
                            .time = times_[status.ranks.size()]});
  }
  return status;
}

void Plane::conclude(const Verdict& verdict) {
  const std::lock_guard lock(mutex_);
  print(verdict);
  if (std::exchange(concluded_, true) || !claim_) return;
  if (verdict.exit_status == kExitRefused && status_.total_steps == 0) {
    return claim_->release(std::nullopt);
  }
  JobStatus last = status();
  if (verdict.exit_status == kExitDone) {
    last.state = "finished";
  } else if (verdict.exit_status == kExitStopped) {
    last.state = "stopped";
  } else {
    last.state = "failed";
    last.error = verdict.message;
  }
  claim_->release(last);
}

}  // namespace shardtune::control
