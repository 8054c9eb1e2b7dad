#include "runtime/job/device_choice.h"

#include <algorithm>
#include <map>

#include "backend/cuda/generations.h"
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
  if (const auto broken = std::ranges::find(ranks, true, &RankSurvey::driver_is_broken);
      broken != ranks.end()) {
    refuse(
        "{} has an NVIDIA driver, but CUDA cannot start ({}); check `nvidia-smi` there and update "
        "the driver, or set device: cpu",
        name_of(ranks, broken - ranks.begin()), broken->why_no_gpu);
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

// All ranks run one plan, and what a card can do does not simply grow with its generation.
void check_generations(const Ranks& ranks, const std::vector<Device>& devices) {
  const GpuInfo& first = devices.front().gpu;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const GpuInfo& gpu = devices[rank].gpu;
    check_gpu_is_supported(gpu);
    if (gpu.compute_capability / 10 == first.compute_capability / 10) continue;
    refuse(
        "the GPUs are of different generations: {} has the {}, and {} the {}; leave one kind out, "
        "with CUDA_VISIBLE_DEVICES or the scheduler",
        name_of(ranks, 0), first.name, name_of(ranks, rank), gpu.name);
  }
}

// Where Slurm enforces its binding, a rank cannot open the GPUs of its neighbours.
std::string warn_of_hidden_peers(const Ranks& ranks, const std::vector<size_t>& neighbours,
                                 const std::vector<Device>& devices) {
  for (const size_t rank : neighbours) {
    const auto hidden = std::ranges::find_if(neighbours, [&](size_t peer) {
      return std::ranges::count(ranks[rank].gpus, devices[peer].gpu.uuid, &GpuInfo::uuid) == 0;
    });
    if (!ranks[rank].slurm_granted_gpus || hidden == neighbours.end()) continue;
    return fmt::format(
        "{} cannot see the GPU of rank {} beside it, so NCCL may fail or avoid NVLink; ask Slurm "
        "for --gpus-per-node in place of --gpus-per-task, or give srun --gpu-bind=none",
        name_of(ranks, rank), *hidden);
  }
  return {};
}

// The releases that cuDNN's own frontend bars, for ragged batches with grouped heads.
std::string why_no_cudnn(const std::vector<Device>& devices) {
  for (const Device& device : devices) {
    const int version = device.gpu.cudnn_version;
    const char* fault = version < 9'06'00                          ? "is older than 9.6"
                        : version == 9'10'00 || version == 9'10'01 ? "has known faults"
                                                                   : nullptr;
    if (fault == nullptr) continue;
    return fmt::format("cuDNN {}.{}.{} {}", version / 10000, version / 100 % 100, version % 100,
                       fault);
  }
  return {};
}

}  // namespace

void check_gpu_is_supported(const GpuInfo& gpu) {
  if (gpu.compute_capability >= cuda::kTuring) return;
  refuse(
      "the {} has compute capability {}.{}, and the kernels need 7.5 (a T4 or RTX 20) or more; set "
      "device: cpu",
      gpu.name, gpu.compute_capability / 10, gpu.compute_capability % 10);
}

DeviceChoice choose_devices(const Ranks& ranks, DeviceRequest request) {
  const std::optional<std::string> cpu_reason = why_cpu(ranks, request);
  std::map<std::string, std::vector<size_t>> hosts;
  for (size_t rank = 0; rank < ranks.size(); ++rank) hosts[ranks[rank].host].push_back(rank);

  std::vector<Device> devices(ranks.size());
  std::string warning;
  for (const auto& [host, neighbours] : hosts) {
    share_cores(ranks, neighbours, devices);
    if (cpu_reason) continue;
    share_gpus(ranks, neighbours, devices);
    if (warning.empty()) warning = warn_of_hidden_peers(ranks, neighbours, devices);
  }
  int lowest = devices.front().gpu.compute_capability;
  for (const Device& device : devices) lowest = std::min(lowest, device.gpu.compute_capability);
  if (!cpu_reason) check_generations(ranks, devices);
  const std::string cudnn_fault = cpu_reason ? "" : why_no_cudnn(devices);
  for (Device& device : devices) {
    device.compute_capability = lowest;
    device.why_no_cudnn = cudnn_fault;
  }

  const char* gpu_reason = request == DeviceRequest::Cuda ? "device: cuda" : "a GPU was found";
  return {
      .devices = std::move(devices), .reason = cpu_reason.value_or(gpu_reason), .warning = warning};
}

}  // namespace shardtune
