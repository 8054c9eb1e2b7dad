#include "runtime/job/device.h"

#include <omp.h>
#include <sched.h>

#include "backend/cuda/generations.h"
#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "parallel/environment.h"
#include "runtime/job/device_choice.h"
#include "runtime/job/job.h"

namespace shardtune {
namespace {

// If any attention goes to cuDNN, this does.
constexpr AttentionShape kPlainest{.heads = 1, .kv_heads = 1, .head_dim = 64};

bool slurm_granted_gpus() {
  return environment_number("SLURM_GPUS_ON_NODE").value_or(0) > 0 ||
         !environment_text("SLURM_JOB_GPUS").empty() ||
         !environment_text("SLURM_STEP_GPUS").empty();
}

RankSurvey survey_here(const World& world, DeviceRequest request) {
  RankSurvey survey{.host = world.host_of(world.rank()),
                    .slurm_granted_gpus = slurm_granted_gpus(),
                    .nccl_host_id = environment_text("NCCL_HOSTID")};
  if (request != DeviceRequest::Cpu) {
    const GpuCensus census = count_gpus();
    survey.why_no_gpu = census.why_none;
    survey.driver_is_broken = census.is_broken;
    for (int index = 0; index < census.count; ++index) survey.gpus.push_back(describe_gpu(index));
  }
  cpu_set_t allowed;
  const bool known = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  for (int core = 0; core < (known ? CPU_SETSIZE : omp_get_num_procs()); ++core) {
    if (!known || CPU_ISSET(core, &allowed)) survey.cores.push_back(core);
  }
  return survey;
}

AttentionMethod attention_on_gpu(const Device& device, AttentionMethod wanted) {
  if (wanted == AttentionMethod::Auto && environment_text("SHARDTUNE_ATTENTION") == "tiled")
    return AttentionMethod::Tiled;
  if (wanted == AttentionMethod::Cudnn && !device.why_no_cudnn.empty())
    refuse("attention: cudnn, but {}; update it, or set attention: auto", device.why_no_cudnn);
  return wanted;
}

}  // namespace

Device bind_device(Job& job, DeviceRequest request) {
  const World& world = job.world();
  const DeviceChoice choice =
      choose_devices(world.all_gather(survey_here(world, request)), request);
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
  device.code_version = start_gpu(device.gpu_index);
  log::info("device: {}{} with {} ({})", ranks, device.gpu.name,
            format_bytes(device.gpu.memory_bytes), choice.reason);
  if (!choice.warning.empty()) log::warn("{}", choice.warning);
  if (device.ranks_sharing > 1) {
    log::warn("{} ranks share a GPU, as NCCL_HOSTID allows; that suits tests, not speed",
              device.ranks_sharing);
  }
  return device;
}

Target target_of(const Device& device, std::optional<DType> dtype, AttentionMethod attention) {
  if (device.kind == DeviceKind::Cpu) {
    if (dtype.value_or(DType::F32) != DType::F32) {
      refuse("dtype: the CPU computes in fp32, not {}; pass --dtype auto, or run on a GPU",
             name_of(dtype.value_or(DType::F32)));
    }
    if (attention == AttentionMethod::Cudnn || attention == AttentionMethod::Own)
      refuse(
          "attention: cudnn and own need a GPU, and this run is on the CPU; set attention: auto");
    return {};
  }
  if (!device.gpu.name.empty()) check_gpu_is_supported(device.gpu);
  const bool has_bf16 = device.compute_capability >= cuda::kAmpere;
  if (dtype == DType::BF16 && !has_bf16) {
    refuse(
        "dtype: bf16 needs GPUs of compute capability 8.0 or more, and this job has {}.{}; set "
        "dtype: fp16",
        device.compute_capability / 10, device.compute_capability % 10);
  }
  Target target{.kind = DeviceKind::Cuda,
                .dtype = dtype.value_or(has_bf16 ? DType::BF16 : DType::F16),
                .compute_capability = device.compute_capability,
                .attention = attention_on_gpu(device, attention)};
  // This refuses a method that can run nothing here.
  const AttentionMethod usual = attention_method(target, kPlainest);
  if (usual == AttentionMethod::Cudnn && !device.why_no_cudnn.empty()) {
    log::warn("{}, so attention runs on our own kernel, which is slower here", device.why_no_cudnn);
    target.attention = AttentionMethod::Own;
  }
  return target;
}

std::unique_ptr<Backend> open_backend(const Device& device, const Target& target) {
  if (device.kind == DeviceKind::Cpu) return make_cpu_backend();
  return make_cuda_backend(device.gpu_index, target.dtype, target.attention);
}

}  // namespace shardtune
