#include "backend/cuda/runtime.h"

#include <cublasLt.h>
#include <cudnn_graph.h>

#include "backend/backend.h"
#include "core/error.h"

namespace shardtune {
namespace cuda {
namespace {

int device_attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  check(cudaGetDevice(&device), "finding the GPU");
  check(cudaDeviceGetAttribute(&value, attribute, device), "asking about the GPU");
  return value;
}

}  // namespace

void check(cudaError_t status, const char* what) {
  if (status != cudaSuccess) fail("CUDA failed while {}: {}", what, cudaGetErrorString(status));
}

int multiprocessor_count() { return device_attribute(cudaDevAttrMultiProcessorCount); }

bool kernels_can_start_early() { return device_attribute(cudaDevAttrComputeCapabilityMajor) >= 9; }

}  // namespace cuda

GpuCensus count_gpus() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
    return {.why_none = "no NVIDIA driver is installed"};
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    return {.why_none = cudaGetErrorString(status)};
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
  return {properties.name, uuid, properties.major * 10 + properties.minor,
          static_cast<int64_t>(properties.totalGlobalMem)};
}

std::string cuda_versions() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  const auto dotted = [](size_t version) {
    return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  };
  return fmt::format("CUDA {}.{}, driver for {}.{}, cuBLASLt {}, cuDNN {}", CUDART_VERSION / 1000,
                     CUDART_VERSION / 10 % 100, driver / 1000, driver / 10 % 100,
                     dotted(cublasLtGetVersion()), dotted(cudnnGetVersion()));
}

}  // namespace shardtune
