#pragma once
// Threads that run jobs as they come. The caller keeps the futures, and so the order.

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace shardtune::data {

class Workers {
 public:
  // 0 threads means one for each core that the job may use.
  explicit Workers(int threads);

  size_t size() const { return threads_.size(); }
  std::future<void> submit(std::function<void()> job);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any ready_;
  std::deque<std::packaged_task<void()>> jobs_;
  std::vector<std::jthread> threads_;  // last, so that they stop before the rest goes
};

}  // namespace shardtune::data
