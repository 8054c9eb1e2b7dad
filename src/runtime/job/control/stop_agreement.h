#pragma once
// How ranks agree where to stop, at no cost until one of them wants to.
//
// Every rank passes the same stopping points, though not at the same time. When a stop is wanted,
// rank 0 tells all to hold, learns how many points each has passed, and names the first point that
// none has. Only the control threads talk, so ranks that sit in a collective still answer.

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "runtime/job/control/message.h"

namespace shardtune::control {

class StopAgreement {
 public:
  // `send` must not block, nor call hear() itself.
  StopAgreement(int size, std::function<void(int rank, Message)> send);

  // Asks for a stop. This rank passes no further point until one is agreed.
  void want(const std::string& reason);
  // Reaches the next point, and returns whether to stop there.
  bool reach_point();

  // Takes StopWanted, Hold, Held and StopAt. Returns true on rank 0 when it finds that no rank has
  // reached any point yet, so that there is nothing to save; it then names no point.
  bool hear(const Message& message);

 private:
  void tell_all(const Message& message);

  int size_;
  std::function<void(int, Message)> send_;
  std::mutex mutex_;
  std::condition_variable decided_;
  int64_t reached_ = 0;
  int64_t passed_ = 0;
  bool holding_ = false;
  std::optional<int64_t> stop_at_;

  // On rank 0.
  bool asked_ = false;
  int answers_ = 0;
  int64_t most_passed_ = 0;
};

}  // namespace shardtune::control
