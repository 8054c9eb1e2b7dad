#pragma once
// A collective whose network has failed usually never ends, and the thread that waits for it learns
// nothing. So the heartbeat asks each communicator.

#include <functional>
#include <string>

namespace shardtune {

// While it lives, link_fault() calls `probe`, from any thread. That returns what has gone wrong, or
// nothing.
class LinkWatch {
 public:
  explicit LinkWatch(std::function<std::string()> probe);
  LinkWatch(const LinkWatch&) = delete;
  LinkWatch& operator=(const LinkWatch&) = delete;
  ~LinkWatch();

 private:
  std::function<std::string()> probe_;
};

// Empty while every link is sound.
std::string link_fault();

}  // namespace shardtune
