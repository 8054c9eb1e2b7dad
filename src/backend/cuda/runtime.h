#pragma once
// Checked calls into the CUDA runtime, and owners for its handles.

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

namespace shardtune::cuda {

// Throws, naming `what`, unless the call succeeded.
void check(cudaError_t status, const char* what);

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { kDestroy(handle); }
};

// Owns a handle of one of the CUDA libraries, which are all pointers.
template <typename Pointer, auto kDestroy>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroyer<kDestroy>>;

// Of the calling thread's device.
int multiprocessor_count();
// Whether it has programmatic dependent launch.
bool kernels_can_start_early();

}  // namespace shardtune::cuda
