#pragma once
// A stopwatch that runs on the GPU, so that a graph can time its own parts at every replay.

#include <cuda_runtime_api.h>

#include <cstdint>

namespace shardtune::cuda {

// Queues a start (-1), a stop (1) or neither (0). The total in nanoseconds then goes to `reading`,
// if that is not null; it may be pinned host memory. The process has one stopwatch, for one stream.
cudaError_t press_stopwatch(cudaStream_t stream, int sign, int64_t* reading);

}  // namespace shardtune::cuda
