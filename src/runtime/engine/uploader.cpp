#include "runtime/engine/uploader.h"

#include "core/error.h"

namespace shardtune {

Uploader::Uploader(Backend& backend, int64_t slot_bytes, int slots)
    : backend_(backend), slot_bytes_(slot_bytes) {
  if (backend.target().kind == DeviceKind::Cpu) return;
  pinned_ = backend.allocate(slot_bytes * slots, Space::Host);
  for (int slot = 0; slot < slots; ++slot) sent_.push_back(backend.make_event());
}

void Uploader::send(void* to, int64_t bytes, const std::function<void(std::byte*)>& fill) {
  ST_ASSERT(bytes <= slot_bytes_);
  if (sent_.empty()) return fill(static_cast<std::byte*>(to));
  const size_t slot = next_++ % sent_.size();
  std::byte* host = pinned_.get() + slot * slot_bytes_;
  sent_[slot]->synchronize();
  fill(host);
  backend_.copy(to, host, bytes);
  sent_[slot]->record();
}

}  // namespace shardtune
