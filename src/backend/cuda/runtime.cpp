#include "backend/cuda/runtime.h"

#include <cublasLt.h>
#include <cudnn_graph.h>

#include <cstdio>
#include <cstdlib>

#include "backend/backend.h"
#include "core/error.h"

namespace shardtune {
namespace {

void pretend_if_asked(GpuInfo& gpu) {
  const char* setting = std::getenv("SHARDTUNE_PRETEND_GPU");
  if (setting == nullptr || *setting == '\0') return;
  int capability = 0;
  int shared_kib = 0;
  if (std::sscanf(setting, "%4d,%4d", &capability, &shared_kib) != 2 ||
      capability > gpu.compute_capability || shared_kib * kKiB > gpu.shared_bytes) {
    refuse(
        "SHARDTUNE_PRETEND_GPU is '{}', but must be a compute capability and KiB of shared memory, "
        "up to this card's {},{}",
        setting, gpu.compute_capability, gpu.shared_bytes / kKiB);
  }
  gpu.name += fmt::format(" posing as sm_{}", capability);
  gpu.compute_capability = capability;
  gpu.shared_bytes = shared_kib * kKiB;
}

std::string dotted(size_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

// Where NVIDIA's libraries are missing, the wheel loads placeholders that give version 0.
bool has_libraries() { return cublasLtGetVersion() != 0 && cudnnGetVersion() != 0; }

constexpr const char* kLibraryAdvice =
    "NVIDIA's libraries are not installed: the wheel's [cuda] extra adds them";

}  // namespace

void cuda::check(cudaError_t status, const char* what) {
  if (status != cudaSuccess) fail("CUDA failed while {}: {}", what, cudaGetErrorString(status));
}

GpuCensus count_gpus() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    const std::string why = "no NVIDIA driver is installed";
    return {.why_none = has_libraries() ? why : why + ", and " + kLibraryAdvice};
  }
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    return {.why_none = cudaGetErrorString(status),
            .is_broken = status != cudaErrorNoDevice && status != cudaErrorStubLibrary};
  }
  return {.count = count};
}

GpuInfo describe_gpu(int index) {
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, index), "asking about the GPU");
  std::string uuid = "GPU";
  for (int byte = 0; byte < 16; ++byte) {
    if (byte == 0 || (byte >= 4 && byte <= 10 && byte % 2 == 0)) uuid += '-';
    uuid += fmt::format("{:02x}", static_cast<uint8_t>(properties.uuid.bytes[byte]));
  }
  GpuInfo gpu{.name = properties.name,
              .uuid = uuid,
              .compute_capability = properties.major * 10 + properties.minor,
              .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
              .shared_bytes = static_cast<int64_t>(properties.sharedMemPerBlockOptin),
              .cudnn_version = static_cast<int>(cudnnGetVersion()),
              .is_integrated = properties.integrated != 0};
  pretend_if_asked(gpu);
  return gpu;
}

void cuda::check_cublas_version() {
  if (!has_libraries()) refuse("there is a GPU, but {}; or set device: cpu", kLibraryAdvice);
  // Releases of one major version share a file name, so the loader takes any of them.
  constexpr size_t kOldest = 12'09'00;
  if (const size_t version = cublasLtGetVersion(); version < kOldest) {
    refuse(
        "cuBLASLt {} is older than {}; update it, or put the build's own first in LD_LIBRARY_PATH",
        dotted(version), dotted(kOldest));
  }
}

std::string cuda_versions() {
  if (!has_libraries()) return kLibraryAdvice;
  int driver = 0;
  cudaDriverGetVersion(&driver);
  return fmt::format("CUDA {}.{}, driver for {}.{}, cuBLASLt {}, cuDNN {}", CUDART_VERSION / 1000,
                     CUDART_VERSION / 10 % 100, driver / 1000, driver / 10 % 100,
                     dotted(cublasLtGetVersion()), dotted(cudnnGetVersion()));
}

}  // namespace shardtune
