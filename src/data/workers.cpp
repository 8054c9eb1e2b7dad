#include "data/workers.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace shardtune::data {
namespace {

// mpirun binds a rank to a core or a socket, but the other ranks sleep while this one tokenizes.
// The launcher's own cores are those of the whole job on this node.
cpu_set_t usable_cores() {
  cpu_set_t cores{};
  ::sched_getaffinity(0, sizeof cores, &cores);
  cpu_set_t launcher{};
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr &&
      ::sched_getaffinity(::getppid(), sizeof launcher, &launcher) == 0) {
    CPU_OR(&cores, &cores, &launcher);
  }
  return cores;
}

}  // namespace

Workers::Workers(int threads) {
  const cpu_set_t cores = usable_cores();
  const int count = threads > 0 ? threads : std::max(CPU_COUNT(&cores), 1);
  for (int i = 0; i < count; ++i) {
    threads_.emplace_back([this, cores](const std::stop_token& stop) {
      ::sched_setaffinity(0, sizeof cores, &cores);
      work(stop);
    });
  }
}

std::future<void> Workers::submit(std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  ready_.notify_one();
  return jobs_.emplace_back(std::move(job)).get_future();
}

void Workers::work(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    ready_.wait(lock, stop, [&] { return !jobs_.empty(); });
    if (stop.stop_requested()) return;
    std::packaged_task<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace shardtune::data
