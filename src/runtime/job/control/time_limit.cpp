#include "runtime/job/control/time_limit.h"

#include <algorithm>

namespace shardtune::control {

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
