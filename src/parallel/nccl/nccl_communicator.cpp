// Collectives between GPUs.

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <thread>

#include "backend/cuda/stopwatch.h"
#include "core/error.h"
#include "core/math.h"
#include "parallel/environment.h"
#include "parallel/gpu.h"
#include "parallel/link_watch.h"
#include "parallel/wait_meter.h"

namespace shardtune {
namespace {

std::string failure_to(const char* action, ncclResult_t result) {
  return fmt::format("NCCL failed to {}: {}. {} (NCCL_DEBUG=INFO shows more)", action,
                     ncclGetErrorString(result), ncclGetLastError(nullptr));
}

void check(ncclResult_t result, const char* action) {
  if (result != ncclSuccess) fail("{}", failure_to(action, result));
}

std::string fault_of(ncclComm_t handle) {
  ncclResult_t state = ncclSuccess;
  if (const ncclResult_t asked = ncclCommGetAsyncError(handle, &state); asked != ncclSuccess)
    state = asked;
  if (state == ncclSuccess || state == ncclInProgress) return {};
  return failure_to("reach another rank", state);
}

cudaStream_t stream_of(Backend& backend) {
  return static_cast<cudaStream_t>(backend.native_stream());
}

struct ReleaseCommunicator {
  // NCCL may wait for other ranks here, so a process that is failing leaves this to the driver.
  void operator()(ncclComm_t handle) const {
    if (std::uncaught_exceptions() == 0) ncclCommDestroy(handle);
  }
};
using Handle = std::unique_ptr<ncclComm, ReleaseCommunicator>;

Handle connect(const World& world, const std::vector<int>& members, int own_index) {
  // Left to itself, NCCL connects and allocates at the first use of each algorithm: inside a
  // capture, and after free memory has been measured.
  ::setenv("NCCL_RUNTIME_CONNECT", "0", /*overwrite=*/0);

  ncclUniqueId id{};
  if (own_index == 0) check(ncclGetUniqueId(&id), "start");
  const std::vector<std::string> ids = world.all_gather({id.internal, sizeof id.internal});
  std::memcpy(id.internal, ids[members.front()].data(), sizeof id.internal);

  ncclComm_t handle = nullptr;
  check(ncclCommInitRank(&handle, static_cast<int>(members.size()), id, own_index), "connect");
  return Handle(handle);
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const World& world, const std::vector<int>& members, int own_index,
                   Backend& backend)
      : backend_(backend),
        rank_(own_index),
        size_(static_cast<int>(members.size())),
        relay_(backend.allocate(kRelayBytes, Space::Device)),
        handle_(connect(world, members, own_index)) {
    warm_up();
  }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  ~NcclCommunicator() override {
    if (std::uncaught_exceptions() == 0) cudaDeviceSynchronize();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void all_gather(const void* part, void* whole, int64_t part_bytes) override {
    check(ncclAllGather(part, whole, part_bytes, ncclUint8, handle_.get(), stream_of(backend_)),
          "gather");
  }

  // Broadcasts use the ring that gathers need anyway, and cost what one gather does. Sends would
  // keep buffers on the GPU for every pair of ranks.
  void scatter(const void* whole, void* part, int64_t part_bytes, int root) override {
    const auto* from = static_cast<const std::byte*>(whole);
    const int64_t own_begin = rank_ * part_bytes;
    const auto relay = [&](int64_t range_begin, int64_t range_end) {
      for (int64_t begin = range_begin; begin < range_end; begin += kRelayBytes) {
        const int64_t end = std::min(begin + kRelayBytes, range_end);
        if (rank_ == root) backend_.copy(relay_.get(), from + begin, end - begin);
        check(ncclBroadcast(relay_.get(), relay_.get(), end - begin, ncclUint8, root, handle_.get(),
                            stream_of(backend_)),
              "broadcast");
        const int64_t first = std::max(begin, own_begin);
        const int64_t last = std::min(end, own_begin + part_bytes);
        if (first >= last) continue;
        backend_.copy(static_cast<std::byte*>(part) + (first - own_begin),
                      relay_.get() + (first - begin), last - first);
      }
    };
    relay(0, root * part_bytes);
    relay((root + 1) * part_bytes, size_ * part_bytes);
    if (rank_ == root && part != from + own_begin)
      backend_.copy(part, from + own_begin, part_bytes);
  }

  void all_to_all(const void* from, void* to, int64_t part_bytes) override {
    check(ncclGroupStart(), "exchange");
    for (int peer = 0; peer < size_; ++peer) {
      check(ncclSend(static_cast<const std::byte*>(from) + peer * part_bytes, part_bytes, ncclUint8,
                     peer, handle_.get(), stream_of(backend_)),
            "send");
      check(ncclRecv(static_cast<std::byte*>(to) + peer * part_bytes, part_bytes, ncclUint8, peer,
                     handle_.get(), stream_of(backend_)),
            "receive");
    }
    check(ncclGroupEnd(), "exchange");
  }

  // Every step ends in a sum, so this tells the ranks that wait from one that is stuck.
  void all_reduce(float* values, int64_t count) override {
    call_from_gpu_lane(backend_, [](void*) { wait_meter::begin(); });
    check(ncclAllReduce(values, values, count, ncclFloat32, ncclSum, handle_.get(),
                        stream_of(backend_)),
          "sum");
    call_from_gpu_lane(backend_, [](void*) { wait_meter::end(); });
  }

 private:
  static constexpr int64_t kRelayBytes = 8 * kMiB;

  // Loads NCCL's kernels for small and large messages, which must not happen during a capture.
  void warm_up() {
    std::byte* buffer = relay_.get();
    backend_.fill(buffer, 0, kRelayBytes);
    for (const int64_t part_bytes : {int64_t{16}, kRelayBytes / size_ / 16 * 16}) {
      all_gather(buffer + rank_ * part_bytes, buffer, part_bytes);
      all_reduce(reinterpret_cast<float*>(buffer), size_ * part_bytes / 4);
    }
    check(ncclBroadcast(buffer, buffer, kRelayBytes, ncclUint8, 0, handle_.get(),
                        stream_of(backend_)),
          "broadcast");
    backend_.synchronize();
  }

  Backend& backend_;
  int rank_;
  int size_;
  Memory relay_;
  Handle handle_;
  LinkWatch watch_{[this] { return fault_of(handle_.get()); }};
};

}  // namespace

std::unique_ptr<Communicator> make_nccl_communicator(const World& world,
                                                     const std::vector<int>& members, int own_index,
                                                     Backend& backend) {
  return std::make_unique<NcclCommunicator>(world, members, own_index, backend);
}

std::string nccl_version() {
  int code = 0;
  check(ncclGetVersion(&code), "give its version");
  if (code == 0) return "no NCCL";  // the wheel's placeholder
  return fmt::format("NCCL {}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

void call_from_gpu_lane(Backend& backend, void (*function)(void*), void* argument) {
  const cudaError_t result = cudaLaunchHostFunc(stream_of(backend), function, argument);
  if (result != cudaSuccess)
    fail("CUDA failed to queue a callback: {}", cudaGetErrorString(result));
}

void delay_gpu_lane(Backend& backend, std::chrono::nanoseconds delay) {
  // The delay travels as the pointer itself: a graph may replay the call at any later time.
  const auto sleep = [](void* packed) {
    std::this_thread::sleep_for(std::bit_cast<std::chrono::nanoseconds>(packed));
  };
  call_from_gpu_lane(backend, sleep, std::bit_cast<void*>(delay));
}

void press_gpu_stopwatch(Backend& backend, int sign, int64_t* reading) {
  const cudaError_t result = cuda::press_stopwatch(stream_of(backend), sign, reading);
  if (result != cudaSuccess) fail("CUDA failed to read its clock: {}", cudaGetErrorString(result));
}

}  // namespace shardtune
