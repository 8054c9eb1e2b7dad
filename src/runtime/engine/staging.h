#pragma once

#include "backend/backend.h"

namespace shardtune {

// Host memory for copies to and from the device. A GPU's is pinned, so that
// copies run at the speed of its link; that is slow to get, so callers keep it.
inline Memory allocate_staging(Backend& backend, int64_t bytes) {
  if (backend.target().kind == DeviceKind::Cuda) return backend.allocate(bytes, Space::Host);
  return {new std::byte[bytes](), std::default_delete<std::byte[]>()};
}

}  // namespace shardtune
