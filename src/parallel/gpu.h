#pragma once
// The parts of the communicators that need CUDA: nccl/ has them, and no_nccl.cpp stands in.

#include <chrono>
#include <memory>
#include <vector>

#include "parallel/communicator.h"

namespace shardtune {

// Collective over the whole job. `members` are the ranks of this rank's group.
std::unique_ptr<Communicator> make_nccl_communicator(const World& world,
                                                     const std::vector<int>& members, int own_index,
                                                     Backend& backend);

// Runs `function` on a thread of the driver's when the current lane gets there. It can be captured.
void call_from_gpu_lane(Backend& backend, void (*function)(void*), void* argument = nullptr);

// Holds the current lane up for a time, using none of the GPU. It can be captured.
void delay_gpu_lane(Backend& backend, std::chrono::nanoseconds delay);

// Queues cuda::press_stopwatch on the current lane.
void press_gpu_stopwatch(Backend& backend, int sign, int64_t* reading);

}  // namespace shardtune
