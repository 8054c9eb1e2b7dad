#pragma once
// Tells the watchdog that a GPU is getting on with a micro-batch, which may take longer than
// hang_timeout. On the CPU, processor time shows that.

#include <cstdint>

#include "backend/backend.h"

namespace shardtune::gpu_progress {

// Queues a mark on the current lane. It can be captured, and costs tens of microseconds.
void mark(Backend& backend);

// The marks that have been reached. Safe from any thread.
int64_t marks_reached();

}  // namespace shardtune::gpu_progress
