#include "runtime/job/control/stop_causes.h"

#include <algorithm>
#include <atomic>

namespace shardtune::control {
namespace {

struct Signal {
  int number;
  std::string_view name;
};
constexpr std::array<Signal, 3> kSignals{
    {{SIGTERM, "SIGTERM"}, {SIGUSR1, "SIGUSR1"}, {SIGINT, "SIGINT"}}};

std::atomic<int> last_signal = 0;
static_assert(std::atomic<int>::is_always_lock_free, "a signal handler writes it");

}  // namespace

StopSignals::StopSignals() {
  last_signal = 0;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    struct sigaction action {};
    action.sa_handler = [](int number) { last_signal = number; };
    action.sa_flags = SA_RESTART;
    if (kSignals[i].number == SIGINT) action.sa_flags |= static_cast<int>(SA_RESETHAND);
    ::sigaction(kSignals[i].number, &action, &before_[i]);
  }
}

StopSignals::~StopSignals() {
  if (!restore_) return;
  for (size_t i = 0; i < kSignals.size(); ++i)
    ::sigaction(kSignals[i].number, &before_[i], nullptr);
}

std::string_view StopSignals::received() {
  for (const Signal& signal : kSignals) {
    if (signal.number == last_signal) return signal.name;
  }
  return {};
}

TimeLimit::TimeLimit(std::optional<double> end, double now) {
  if (!end || *end <= now) return;
  end_ = end;
  // A very short job must still get something done.
  saving_seconds_ = std::min(60.0, (*end - now) / 4);
}

bool TimeLimit::is_near(double now) {
  if (last_point_) longest_gap_ = std::max(longest_gap_, now - *last_point_);
  last_point_ = now;
  // The stop may be agreed for the point after the next.
  return end_ && now + 2 * longest_gap_ + saving_seconds_ >= *end_;
}

}  // namespace shardtune::control
