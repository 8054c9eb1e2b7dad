#include "parallel/wait_meter.h"

#include <chrono>
#include <mutex>

namespace shardtune::wait_meter {
namespace {

using Clock = std::chrono::steady_clock;

std::mutex mutex;
int depth = 0;
Clock::time_point since;
Clock::duration finished{};

}  // namespace

void begin() {
  const std::lock_guard lock(mutex);
  if (depth++ == 0) since = Clock::now();
}

void end() {
  const std::lock_guard lock(mutex);
  if (--depth == 0) finished += Clock::now() - since;
}

Reading read() {
  const std::lock_guard lock(mutex);
  const auto total = depth > 0 ? finished + (Clock::now() - since) : finished;
  return {.waiting = depth > 0, .seconds = std::chrono::duration<double>(total).count()};
}

}  // namespace shardtune::wait_meter
