#include "runtime/job/device.h"

#include <omp.h>
#include <sched.h>

#include <iomanip>
#include <sstream>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "parallel/environment.h"
#include "runtime/job/device_choice.h"
#include "runtime/job/job.h"

namespace shardtune {
namespace {

constexpr int kFirstWithBf16 = 80;

bool slurm_granted_gpus() {
  return environment_number("SLURM_GPUS_ON_NODE").value_or(0) > 0 ||
         !environment_text("SLURM_JOB_GPUS").empty() ||
         !environment_text("SLURM_STEP_GPUS").empty();
}

RankSurvey survey_here(DeviceRequest request) {
  RankSurvey survey{.slurm_granted_gpus = slurm_granted_gpus(),
                    .nccl_host_id = environment_text("NCCL_HOSTID")};
  if (request != DeviceRequest::Cpu) {
    const GpuCensus census = count_gpus();
    survey.why_no_gpu = census.why_none;
    for (int index = 0; index < census.count; ++index) survey.gpus.push_back(describe_gpu(index));
  }
  cpu_set_t allowed;
  const bool known = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  for (int core = 0; core < (known ? CPU_SETSIZE : omp_get_num_procs()); ++core) {
    if (!known || CPU_ISSET(core, &allowed)) survey.cores.push_back(core);
  }
  return survey;
}

std::string encode(const RankSurvey& survey) {
  std::ostringstream out;
  out << survey.slurm_granted_gpus << ' ' << std::quoted(survey.why_no_gpu)
      << std::quoted(survey.nccl_host_id) << survey.gpus.size();
  for (const GpuInfo& gpu : survey.gpus) {
    out << std::quoted(gpu.name) << std::quoted(gpu.uuid) << gpu.compute_capability << ' '
        << gpu.memory_bytes;
  }
  for (const int core : survey.cores) out << ' ' << core;
  return out.str();
}

RankSurvey decode(const std::string& text) {
  std::istringstream in(text);
  RankSurvey survey;
  size_t gpus = 0;
  in >> survey.slurm_granted_gpus >> std::quoted(survey.why_no_gpu) >>
      std::quoted(survey.nccl_host_id) >> gpus;
  survey.gpus.resize(gpus);
  for (GpuInfo& gpu : survey.gpus) {
    in >> std::quoted(gpu.name) >> std::quoted(gpu.uuid) >> gpu.compute_capability >>
        gpu.memory_bytes;
  }
  for (int core = 0; in >> core;) survey.cores.push_back(core);
  return survey;
}

// Collective.
std::vector<RankSurvey> survey_ranks(const World& world, DeviceRequest request) {
  std::vector<RankSurvey> ranks;
  for (const std::string& text : world.all_gather(encode(survey_here(request)))) {
    const int rank = static_cast<int>(ranks.size());
    ranks.push_back(decode(text));
    ranks.back().host = world.host_of(rank);
  }
  return ranks;
}

}  // namespace

Device bind_device(Job& job, DeviceRequest request) {
  const World& world = job.world();
  const DeviceChoice choice = choose_devices(survey_ranks(world, request), request);
  Device device = choice.devices[world.rank()];
  if (environment_text("OMP_NUM_THREADS").empty()) omp_set_num_threads(device.threads);
  device.threads = omp_get_max_threads();

  const std::string ranks =
      world.size() == 1 ? "" : fmt::format("{} ranks, each on ", world.size());
  if (device.kind == DeviceKind::Cpu) {
    log::info("device: {}the CPU with {} thread{} ({})", ranks, device.threads,
              device.threads == 1 ? "" : "s", choice.reason);
    return device;
  }
  log::info("device: {}{} with {} ({})", ranks, device.gpu.name,
            format_bytes(device.gpu.memory_bytes), choice.reason);
  if (device.ranks_sharing > 1) {
    log::warn("{} ranks share a GPU, as NCCL_HOSTID allows; that suits tests, not speed",
              device.ranks_sharing);
  }
  return device;
}

Target target_of(const Device& device, std::optional<DType> dtype) {
  if (device.kind == DeviceKind::Cpu) {
    if (dtype.value_or(DType::F32) != DType::F32) {
      refuse("dtype: the CPU computes in fp32, not {}; pass --dtype auto, or run on a GPU",
             name_of(dtype.value_or(DType::F32)));
    }
    return {};
  }
  const bool has_bf16 = device.compute_capability >= kFirstWithBf16;
  if (dtype == DType::BF16 && !has_bf16) {
    refuse(
        "dtype: bf16 needs GPUs of compute capability 8.0 or more, and this job has {}.{}; set "
        "dtype: fp16",
        device.compute_capability / 10, device.compute_capability % 10);
  }
  return {.kind = DeviceKind::Cuda,
          .dtype = dtype.value_or(has_bf16 ? DType::BF16 : DType::F16),
          .compute_capability = device.compute_capability};
}

std::unique_ptr<Backend> open_backend(const Device& device, const Target& target) {
  if (device.kind == DeviceKind::Cpu) return make_cpu_backend();
  return make_cuda_backend(device.gpu_index, target.dtype);
}

}  // namespace shardtune
