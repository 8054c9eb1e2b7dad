#include "runtime/job/device_choice.h"

#include <algorithm>
#include <map>

#include "core/error.h"

namespace shardtune {
namespace {

using Ranks = std::vector<RankSurvey>;

std::string name_of(const Ranks& ranks, size_t rank) {
  if (ranks.size() == 1) return "this process";
  return fmt::format("rank {} on {}", rank, ranks[rank].host);
}

// Returns why the CPU is used, or nothing if GPUs are.
std::optional<std::string> why_cpu(const Ranks& ranks, DeviceRequest request) {
  if (request == DeviceRequest::Cpu) return "device: cpu";
  const auto has_gpu = [](const RankSurvey& rank) { return !rank.gpus.empty(); };
  const auto without = std::ranges::find_if_not(ranks, has_gpu);
  if (without == ranks.end()) return std::nullopt;

  const std::string problem = fmt::format(
      "{} has no working GPU ({})", name_of(ranks, without - ranks.begin()), without->why_no_gpu);
  if (request == DeviceRequest::Cuda) {
    refuse("device: cuda, but {}; check `nvidia-smi` there, or set device: cpu", problem);
  }
  if (std::ranges::any_of(ranks, &RankSurvey::slurm_granted_gpus)) {
    refuse("Slurm granted this job GPUs, but {}; check `nvidia-smi` there, or set device: cpu",
           problem);
  }
  if (std::ranges::any_of(ranks, has_gpu)) {
    refuse("other ranks have GPUs, but {}; leave that host out, or set device: cpu", problem);
  }
  return fmt::format("no GPU: {}", without->why_no_gpu);
}

// Each core counts for one, split among the ranks that may run on it.
void share_cores(const Ranks& ranks, const std::vector<size_t>& neighbours,
                 std::vector<Device>& devices) {
  std::map<int, int> users;
  for (const size_t rank : neighbours) {
    for (const int core : ranks[rank].cores) ++users[core];
  }
  for (const size_t rank : neighbours) {
    double share = 1e-6;  // thirds must add up to one
    for (const int core : ranks[rank].cores) share += 1.0 / users[core];
    devices[rank].threads = std::max(1, static_cast<int>(share));
    devices[rank].ranks_sharing = static_cast<int>(neighbours.size());
  }
}

// Each rank takes the first of its visible GPUs that has the fewest ranks so far. That is its local
// rank when it sees them all, and its own when a scheduler shows it one or a few.
void share_gpus(const Ranks& ranks, const std::vector<size_t>& neighbours,
                std::vector<Device>& devices) {
  std::map<std::string, std::vector<size_t>> users;
  for (const size_t rank : neighbours) {
    const std::vector<GpuInfo>& gpus = ranks[rank].gpus;
    const auto gpu = std::ranges::min_element(
        gpus, {}, [&](const GpuInfo& one) { return users[one.uuid].size(); });
    for (const size_t other : users[gpu->uuid]) {
      // NCCL takes ranks with different host ids for different machines, and lets them share.
      if (ranks[other].nccl_host_id != ranks[rank].nccl_host_id) continue;
      refuse(
          "ranks {} and {} on {} would share a GPU ({}, {}): the host has {} ranks and this one "
          "sees {}; start one rank for each GPU",
          other, rank, ranks[rank].host, gpu->name, gpu->uuid, neighbours.size(),
          gpus.size() == 1 ? "1 GPU" : fmt::format("{} GPUs", gpus.size()));
    }
    users[gpu->uuid].push_back(rank);
    devices[rank].kind = DeviceKind::Cuda;
    devices[rank].gpu_index = static_cast<int>(gpu - gpus.begin());
    devices[rank].gpu = *gpu;
  }
  for (const size_t rank : neighbours) {
    devices[rank].ranks_sharing = static_cast<int>(users[devices[rank].gpu.uuid].size());
  }
}

}  // namespace

DeviceChoice choose_devices(const Ranks& ranks, DeviceRequest request) {
  const std::optional<std::string> cpu_reason = why_cpu(ranks, request);
  std::map<std::string, std::vector<size_t>> hosts;
  for (size_t rank = 0; rank < ranks.size(); ++rank) hosts[ranks[rank].host].push_back(rank);

  std::vector<Device> devices(ranks.size());
  for (const auto& [host, neighbours] : hosts) {
    share_cores(ranks, neighbours, devices);
    if (!cpu_reason) share_gpus(ranks, neighbours, devices);
  }
  int lowest = devices.front().gpu.compute_capability;
  for (const Device& device : devices) lowest = std::min(lowest, device.gpu.compute_capability);
  for (Device& device : devices) device.compute_capability = lowest;

  const char* gpu_reason = request == DeviceRequest::Cuda ? "device: cuda" : "a GPU was found";
  return {.devices = std::move(devices), .reason = cpu_reason.value_or(gpu_reason)};
}

}  // namespace shardtune
