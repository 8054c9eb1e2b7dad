#pragma once
// One device: its kernels, its memory and its queues of work.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <tuple>

#include "backend/kernels.h"
#include "backend/target.h"

namespace shardtune {

// Host memory is pinned on a GPU, and kernels can reach it.
enum class Space : uint8_t { Device, Host };

// Owns an allocation, aligned to 256 bytes. It must not outlive its back end.
using Memory = std::unique_ptr<std::byte[], std::function<void(std::byte*)>>;

// Work on one lane runs in order. Lanes run beside each other on a GPU, and at once on the CPU.
enum class Lane : uint8_t { Compute, Collective, Transfer };

// A point in a lane's work.
class Event {
 public:
  virtual ~Event() = default;
  // Marks the end of what the current lane holds so far.
  virtual void record() = 0;
  // Holds the current lane's later work back until the mark is reached.
  virtual void hold_lane() = 0;
  // Blocks the host until the mark is reached. Returns at once if there is none.
  virtual void synchronize() = 0;
  // Both must have been reached.
  virtual double seconds_since(const Event& earlier) const = 0;
};

class Backend : public Kernels {
 public:
  virtual const Target& target() const = 0;
  // For the log, such as "NVIDIA H100 80GB HBM3".
  virtual std::string description() const = 0;

  // The contents are arbitrary. Zero bytes give an empty owner.
  virtual Memory allocate(int64_t bytes, Space space) = 0;
  virtual int64_t free_bytes() const = 0;
  // The most device memory that this process has used so far: what libraries took counts, the CUDA
  // context does not. On the CPU it is the high-water mark of allocate().
  virtual int64_t peak_bytes() = 0;

  // Queued on the current lane. Either side of a copy may be any host or device memory.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void fill(void* to, uint8_t byte, int64_t bytes) = 0;

  virtual void use_lane(Lane lane) = 0;
  // The current lane's cudaStream_t, or null on the CPU.
  virtual void* native_stream() = 0;
  virtual std::unique_ptr<Event> make_event() = 0;
  // Blocks the host until every lane is idle.
  virtual void synchronize() = 0;

  // Returns a function that queues what `work` queues: a CUDA graph on a GPU, and `work` itself on
  // the CPU. Nothing runs yet. `work` starts and ends on the compute lane, with the others joined.
  virtual std::function<void()> capture(std::function<void()> work) = 0;

  // Starts whatever attention of this kind needs that is slow to make, in the background.
  // Returns the name of the method that will run it.
  virtual std::string prepare_attention(const AttentionArgs& args, const AttentionGrads* grads) = 0;
};

std::unique_ptr<Backend> make_cpu_backend();

struct GpuCensus {
  int count = 0;
  std::string why_none;    // such as "this build has no CUDA back end"
  bool is_broken = false;  // there is a driver, and it failed
};
GpuCensus count_gpus();

struct GpuInfo {
  std::string name;
  std::string uuid;
  int compute_capability = 0;
  int64_t memory_bytes = 0;
  int64_t shared_bytes = 0;    // the most that a block may ask for
  int cudnn_version = 0;       // of the library that this process would use: 91900 for 9.19.0
  bool is_integrated = false;  // Its memory is the host's, as on a GB10.

  auto fields() {
    return std::tie(name, uuid, compute_capability, memory_bytes, shared_bytes, cudnn_version,
                    is_integrated);
  }
};
// SHARDTUNE_PRETEND_GPU=75,64 lowers the capability and the KiB of shared memory, for tests.
GpuInfo describe_gpu(int index);

// Makes GPU `index` the process's, and the calling thread's device. Returns the compute capability
// that the code it runs was built for. Refuses a GPU that this build has no code for.
int start_gpu(int index);

// Starts the GPU too.
std::unique_ptr<Backend> make_cuda_backend(int index, DType dtype,
                                           AttentionMethod attention = AttentionMethod::Auto);

// Versions of the driver and the CUDA libraries, on one line.
std::string cuda_versions();

}  // namespace shardtune
