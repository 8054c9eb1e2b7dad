#include "backend/cuda/process_memory.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <span>

namespace shardtune::cuda {
namespace {

constexpr size_t kMostProcesses = 256;

// nvmlProcessInfo_t. The toolkit's wheels have no nvml.h.
struct ProcessInfo {
  unsigned pid;
  int64_t bytes;  // -1 if unknown
  unsigned instances[2];
};

// Loaded late, since the program must start on machines with no driver. Whether it succeeded.
template <typename... Args>
bool call_nvml(const char* name, Args... args) {
  static void* const library = ::dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  void* function = library == nullptr ? nullptr : ::dlsym(library, name);
  return function != nullptr && reinterpret_cast<int (*)(Args...)>(function)(args...) == 0;
}

}  // namespace

std::optional<int64_t> process_memory_bytes(const std::string& gpu_uuid) {
  static const bool started = call_nvml("nvmlInit_v2");
  void* gpu = nullptr;
  std::array<ProcessInfo, kMostProcesses> room{};
  unsigned count = room.size();
  if (!started || !call_nvml("nvmlDeviceGetHandleByUUID", gpu_uuid.c_str(), &gpu) ||
      !call_nvml("nvmlDeviceGetComputeRunningProcesses_v3", gpu, &count, room.data())) {
    return std::nullopt;
  }
  const std::span processes = std::span(room).first(count);
  // The only process on the card is this one, whatever its id is outside the container.
  const auto own = count == 1 ? processes.begin()
                              : std::ranges::find(processes, static_cast<unsigned>(::getpid()),
                                                  &ProcessInfo::pid);
  if (own == processes.end() || own->bytes <= 0) return std::nullopt;
  return own->bytes;
}

}  // namespace shardtune::cuda
