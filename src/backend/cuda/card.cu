// Starts a GPU, and finds out which of the build's code the driver will run on it.

#include "backend/backend.h"
#include "backend/cuda/device.cuh"

namespace shardtune {
namespace cuda {
namespace {

constexpr size_t kSharedBytesWithoutAsking = 48 * kKiB;

__global__ void probe() {}

Card card;

}  // namespace

const Card& current_card() { return card; }

void allow_shared_bytes(const void* kernel, size_t bytes) {
  ST_ASSERT(static_cast<int64_t>(bytes) <= card.shared_bytes);
  if (bytes <= kSharedBytesWithoutAsking) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(bytes)),
        "asking for shared memory");
}

}  // namespace cuda

int start_gpu(int index) {
  using namespace cuda;
  const GpuInfo gpu = describe_gpu(index);
  check_cublas_version();
  check(cudaSetDevice(index), "starting the GPU");
  cudaFuncAttributes code{};
  const cudaError_t status = cudaFuncGetAttributes(&code, probe);
  if (status == cudaErrorUnsupportedPtxVersion) {
    refuse(
        "the driver is too old to compile this build's code for the {}; update it, or build with "
        "CUDAARCHS={}",
        gpu.name, gpu.compute_capability);
  }
  const bool is_missing =
      status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction;
  if (!is_missing) check(status, "loading the kernels");
  // Turing's code has no bf16 and no room for the widest heads, which plans count on from Ampere
  // on.
  if (is_missing || (code.ptxVersion < kAmpere) != (gpu.compute_capability < kAmpere) ||
      room_kib_for(code.ptxVersion, gpu.shared_bytes) * kKiB > gpu.shared_bytes) {
    refuse("this build has no code for the {}; build with CUDAARCHS={}, or set device: cpu",
           gpu.name, gpu.compute_capability);
  }
  card = {.code_version = code.ptxVersion, .shared_bytes = gpu.shared_bytes};
  check(cudaDeviceGetAttribute(&card.multiprocessors, cudaDevAttrMultiProcessorCount, index),
        "asking about the GPU");
  return card.code_version;
}

}  // namespace shardtune
