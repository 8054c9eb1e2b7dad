#include "runtime/job/control/stop_agreement.h"

#include <algorithm>
#include <utility>

#include "core/log.h"

namespace shardtune::control {

StopAgreement::StopAgreement(int size, std::function<void(int, Message)> send)
    : size_(size), send_(std::move(send)) {}

void StopAgreement::want(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(holding_, true)) send_(0, {.kind = Kind::StopWanted, .text = reason});
}

bool StopAgreement::reach_point() {
  std::unique_lock lock(mutex_);
  ++reached_;
  decided_.wait(lock, [this] { return !holding_ || stop_at_; });
  if (stop_at_ && reached_ >= *stop_at_) return true;
  passed_ = reached_;
  return false;
}

bool StopAgreement::hear(const Message& message) {
  const std::lock_guard lock(mutex_);
  switch (message.kind) {
    case Kind::StopWanted:
      if (std::exchange(asked_, true)) break;
      log::info("{}: stopping", message.text);
      tell_all({.kind = Kind::Hold});
      break;
    case Kind::Hold:
      holding_ = true;
      send_(0, {.kind = Kind::Held, .number = passed_});
      break;
    case Kind::Held:
      most_passed_ = std::max(most_passed_, message.number);
      if (++answers_ < size_) break;
      if (most_passed_ == 0 && reached_ == 0) return true;
      tell_all({.kind = Kind::StopAt, .number = most_passed_ + 1});
      break;
    case Kind::StopAt:
      stop_at_ = message.number;
      decided_.notify_all();
      break;
    default:
      break;
  }
  return false;
}

void StopAgreement::tell_all(const Message& message) {
  for (int rank = 0; rank < size_; ++rank) send_(rank, message);
}

}  // namespace shardtune::control
