#include "backend/cuda/stopwatch.h"

namespace shardtune::cuda {
namespace {

__device__ int64_t total_ns = 0;

__global__ void press_stopwatch_kernel(int sign, int64_t* reading) {
  int64_t now_ns = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now_ns));
  total_ns += sign * now_ns;
  if (reading != nullptr) *reading = total_ns;
}

}  // namespace

cudaError_t press_stopwatch(cudaStream_t stream, int sign, int64_t* reading) {
  void* arguments[] = {&sign, &reading};
  return cudaLaunchKernel(reinterpret_cast<const void*>(press_stopwatch_kernel), 1, 1, arguments, 0,
                          stream);
}

}  // namespace shardtune::cuda
