// Stands where nccl/ would in a build without CUDA, which has no GPU back end to be called with.

#include "core/error.h"
#include "parallel/environment.h"
#include "parallel/gpu.h"

namespace shardtune {

std::unique_ptr<Communicator> make_nccl_communicator(const World& /*world*/,
                                                     const std::vector<int>& /*members*/,
                                                     int /*own_index*/, Backend& /*backend*/) {
  fail("this build has no NCCL");
}

std::string nccl_version() { return "no NCCL"; }

void call_from_gpu_lane(Backend& /*backend*/, void (* /*function*/)(void*), void* /*argument*/) {
  fail("this build has no CUDA back end");
}

void delay_gpu_lane(Backend& /*backend*/, std::chrono::nanoseconds /*delay*/) {
  fail("this build has no CUDA back end");
}

void press_gpu_stopwatch(Backend& /*backend*/, int /*sign*/, int64_t* /*reading*/) {
  fail("this build has no CUDA back end");
}

}  // namespace shardtune
