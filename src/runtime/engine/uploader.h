#pragma once
// Sends host data to the device through a ring of pinned buffers, so the host can fill one while
// the others are in flight.

#include <functional>
#include <vector>

#include "backend/backend.h"

namespace shardtune {

class Uploader {
 public:
  Uploader(Backend& backend, int64_t slot_bytes, int slots);

  int64_t slot_bytes() const { return slot_bytes_; }
  // Has `fill` write at most slot_bytes() bytes, and queues their copy to `to`.
  void send(void* to, int64_t bytes, const std::function<void(std::byte*)>& fill);

 private:
  Backend& backend_;
  int64_t slot_bytes_;
  Memory pinned_;
  std::vector<std::unique_ptr<Event>> sent_;
  size_t next_ = 0;
};

}  // namespace shardtune
