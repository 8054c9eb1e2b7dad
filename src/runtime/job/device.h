#pragma once
// Which device each rank computes on.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "backend/backend.h"

namespace shardtune {

class Job;

enum class DeviceRequest : uint8_t { Auto, Cpu, Cuda };

struct Device {
  DeviceKind kind = DeviceKind::Cpu;
  int gpu_index = 0;
  GpuInfo gpu;
  int threads = 1;             // this rank's share of its node's cores
  int ranks_sharing = 1;       // how many ranks draw on this device's memory, this one included
  int compute_capability = 0;  // the lowest in the job; 0 on the CPU
  int code_version = 0;        // the compute capability that this rank's kernels were built for
  std::string why_no_cudnn;    // if any rank's is too old, or faulty
};

// Collective. Gives every rank the same kind of device and a GPU of its own, sets its number of
// OpenMP threads, and logs the choice with its reason. Refuses `Cuda` with no GPU; `Auto` if a
// driver fails, if Slurm granted GPUs of which none works or if only some ranks have one; and GPUs
// that are too old, of mixed generations, or not in this build.
Device bind_device(Job& job, DeviceRequest request);

// With no `dtype`: bf16 if every GPU has it, else fp16, and fp32 on the CPU. Refuses a type or a
// method of attention that the device lacks.
Target target_of(const Device& device, std::optional<DType> dtype,
                 AttentionMethod attention = AttentionMethod::Auto);

std::unique_ptr<Backend> open_backend(const Device& device, const Target& target);

}  // namespace shardtune
