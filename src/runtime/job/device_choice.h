#pragma once
// The rules by which ranks get their devices, apart from the machine that they are applied to.

#include <string>
#include <tuple>
#include <vector>

#include "runtime/job/device.h"

namespace shardtune {

// What one rank finds where it runs.
struct RankSurvey {
  std::string host;
  std::vector<GpuInfo> gpus;  // those that it can see
  std::string why_no_gpu;
  bool driver_is_broken = false;
  bool slurm_granted_gpus = false;
  std::string nccl_host_id;  // NCCL_HOSTID
  std::vector<int> cores;    // those that it may run on

  auto fields() {
    return std::tie(host, gpus, why_no_gpu, driver_is_broken, slurm_granted_gpus, nccl_host_id,
                    cores);
  }
};

struct DeviceChoice {
  std::vector<Device> devices;  // by rank
  std::string reason;
  std::string warning;  // or empty
};

// Refuses as bind_device does.
DeviceChoice choose_devices(const std::vector<RankSurvey>& ranks, DeviceRequest request);

// Refuses a GPU that is older than any that the kernels run on.
void check_gpu_is_supported(const GpuInfo& gpu);

}  // namespace shardtune
