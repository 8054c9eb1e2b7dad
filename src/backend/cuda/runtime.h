#pragma once
// Checked calls into the CUDA runtime, and owners for its handles.

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

#include "backend/cuda/generations.h"

namespace shardtune::cuda {

// Throws, naming `what`, unless the call succeeded.
void check(cudaError_t status, const char* what);

// Refuses a cuBLASLt that lacks what our products ask of it.
void check_cublas_version();

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { kDestroy(handle); }
};

// Owns a handle of one of the CUDA libraries, which are all pointers.
template <typename Pointer, auto kDestroy>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroyer<kDestroy>>;

// The GPU of start_gpu().
struct Card {
  int code_version = 0;  // the compute capability that our kernels were built for
  int multiprocessors = 0;
  int64_t shared_bytes = 0;
};
const Card& current_card();

// Lets a kernel be launched with this much dynamic shared memory.
void allow_shared_bytes(const void* kernel, size_t bytes);

}  // namespace shardtune::cuda
