// The CPU as a device. Work is done as it is queued, so lanes and events have nothing to order.

#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "backend/cpu/cpu_kernels.h"
#include "backend/cpu/host_memory.h"
#include "core/error.h"
#include "core/limits.h"
#include "core/text.h"

namespace shardtune {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kHugePage = 2 * kMiB;

class CpuEvent final : public Event {
 public:
  void record() override { time_ = std::chrono::steady_clock::now(); }
  void hold_lane() override {}
  void synchronize() override {}
  double seconds_since(const Event& earlier) const override {
    const auto start = dynamic_cast<const CpuEvent&>(earlier).time_;
    return std::chrono::duration<double>(time_ - start).count();
  }

 private:
  std::chrono::steady_clock::time_point time_;
};

class CpuBackend final : public cpu::CpuKernels {
 public:
  const Target& target() const override { return target_; }
  std::string description() const override {
    const int threads = omp_get_max_threads();
    return fmt::format("CPU, {} thread{}", threads, threads == 1 ? "" : "s");
  }

  Memory allocate(int64_t bytes, Space /*space*/) override {
    if (bytes == 0) return {};
    // Huge pages spare a product most of its TLB misses.
    const bool huge = bytes >= 8 * kHugePage;
    void* data = nullptr;
    if (posix_memalign(&data, huge ? kHugePage : kAlignment, bytes) != 0) {
      const int64_t free = std::min(free_bytes(), memory_left_under_ulimit().value_or(INT64_MAX));
      fail("out of memory: could not allocate {}, with {} free", format_bytes(bytes),
           format_bytes(free));
    }
    if (huge) madvise(data, bytes, MADV_HUGEPAGE);
    count(bytes);
    return {static_cast<std::byte*>(data), [this, bytes](std::byte* owned) {
              std::free(owned);
              count(-bytes);
            }};
  }
  int64_t free_bytes() const override { return cpu::available_memory_bytes(); }
  int64_t peak_bytes() override {
    const std::scoped_lock lock(mutex_);
    return peak_bytes_;
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }
  void fill(void* to, uint8_t byte, int64_t bytes) override {
    if (bytes > 0) std::memset(to, byte, bytes);
  }

  void use_lane(Lane /*lane*/) override {}
  void* native_stream() override { return nullptr; }
  std::unique_ptr<Event> make_event() override { return std::make_unique<CpuEvent>(); }
  void synchronize() override {}
  std::function<void()> capture(std::function<void()> work) override { return work; }

  std::string prepare_attention(const AttentionArgs& /*args*/,
                                const AttentionGrads* /*grads*/) override {
    return "oneDNN tiles";
  }

 private:
  void count(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    held_bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, held_bytes_);
  }

  Target target_;
  std::mutex mutex_;
  int64_t held_bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend() { return std::make_unique<CpuBackend>(); }

}  // namespace shardtune
