#pragma once
// The time for which collectives have held this rank's compute lane up. What they do beside it does
// not count. A GPU times itself, so the host never waits; on the CPU it is the wait meter's time.

#include <cstdint>
#include <functional>

#include "backend/backend.h"

namespace shardtune::stalls {

// `hold` queues a collective, or a wait for one, on the compute lane. It can be captured.
void count(Backend& backend, const std::function<void()>& hold);

// Queues a write of the total so far to `nanoseconds`, which on a GPU must be pinned.
void read(Backend& backend, int64_t* nanoseconds);

}  // namespace shardtune::stalls
