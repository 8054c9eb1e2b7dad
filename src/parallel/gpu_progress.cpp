#include "parallel/gpu_progress.h"

#include <atomic>

#include "parallel/gpu.h"

namespace shardtune::gpu_progress {
namespace {

std::atomic<int64_t> reached = 0;

}  // namespace

void mark(Backend& backend) {
  if (backend.target().kind == DeviceKind::Cuda)
    call_from_gpu_lane(backend, [](void*) { ++reached; });
}

int64_t marks_reached() { return reached; }

}  // namespace shardtune::gpu_progress
