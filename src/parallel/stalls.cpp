#include "parallel/stalls.h"

#include <cmath>

#include "parallel/gpu.h"
#include "parallel/wait_meter.h"

namespace shardtune::stalls {

void count(Backend& backend, const std::function<void()>& hold) {
  if (backend.target().kind == DeviceKind::Cpu) return hold();
  press_gpu_stopwatch(backend, -1, nullptr);
  hold();
  press_gpu_stopwatch(backend, 1, nullptr);
}

void read(Backend& backend, int64_t* nanoseconds) {
  if (backend.target().kind == DeviceKind::Cuda)
    return press_gpu_stopwatch(backend, 0, nanoseconds);
  *nanoseconds = std::llround(wait_meter::read().seconds * 1e9);
}

}  // namespace shardtune::stalls
