// `shardtune doctor`: checks a machine, or a cluster from inside a job, before a real one is spent
// on it. What it prints is meant to be pasted into a bug report.

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "backend/check/self_check.h"
#include "backend/cuda/generations.h"
#include "cli/commands.h"
#include "core/error.h"
#include "core/log.h"
#include "core/math.h"
#include "core/text.h"
#include "io/hub/settings.h"
#include "options/table.h"
#include "parallel/environment.h"
#include "runtime/engine/measure.h"
#include "runtime/job/device.h"
#include "runtime/job/shared_folder.h"
#include "runtime/job/shield.h"
#include "setup/cut_choices.h"
#include "setup/resolve.h"

namespace shardtune::cli {
namespace {

// Line by line, so that a check that hangs leaves those before it on the screen.
void show(const World& world, std::string_view topic, std::string_view text) {
  if (!world.is_root()) return;
  fmt::print("{:<11}{}\n", topic, text);
  std::fflush(stdout);
}

void show_ranks(const World& world, const Device& device) {
  std::string own = fmt::format("on {}: ", world.host_of(world.rank()));
  if (device.kind == DeviceKind::Cuda) {
    own += fmt::format("GPU {}, {}, {}, {}, sm_{} with {} KiB shared, code for sm_{}; ",
                       device.gpu_index, device.gpu.name, format_bytes(device.gpu.memory_bytes),
                       device.gpu.uuid, device.gpu.compute_capability,
                       device.gpu.shared_bytes / kKiB, device.code_version);
  }
  own += fmt::format("{} CPU thread{}", device.threads, device.threads == 1 ? "" : "s");
  int rank = 0;
  for (const std::string& line : world.all_gather(own)) {
    show(world, fmt::format("rank {}", rank++), line);
  }
}

void show_versions(const World& world, DeviceRequest request) {
  show(world, "shardtune", SHARDTUNE_VERSION);
  show(world, "MPI", mpi_version());
  if (request == DeviceRequest::Cpu) return;
  const std::vector<std::string> versions =
      world.all_gather(cuda_versions() + ", " + nccl_version());
  show(world, "CUDA", versions.front());
  for (int rank = 1; rank < world.size(); ++rank) {
    if (versions[rank] == versions[rank - 1]) continue;
    log::warn("rank {} on {} has other versions: {}", rank, world.host_of(rank), versions[rank]);
  }
}

void judge_launch(const World& world) {
  warn_if_mpirun_is_exposed();
  const int64_t tasks = environment_number("SLURM_NTASKS").value_or(1);
  if (world.size() > 1 || tasks <= 1) return;
  log::warn("Slurm granted {} tasks, but this process runs alone; start it with srun or mpirun",
            tasks);
}

void judge_folder(const World& world, std::string_view name, const Path& folder,
                  std::string_view without_locks) {
  const FolderSharing sharing = try_sharing(world, folder);
  const auto ranks = [&](const std::vector<int>& found) {
    return fmt::format("rank {} on {}{}", found.front(), world.host_of(found.front()),
                       found.size() > 1 ? fmt::format(" and {} more", found.size() - 1) : "");
  };
  const char* verdict = !sharing.was_tried            ? "cannot be written"
                        : sharing.blind_ranks.empty() ? "is shared"
                                                      : "is not shared";
  show(world, "folder", fmt::format("{}, {}, {}", name, folder.string(), verdict));
  if (!sharing.blind_ranks.empty()) {
    log::warn("{} is another folder for {}; put it on a file system that all nodes share", name,
              ranks(sharing.blind_ranks));
  }
  if (!sharing.unlocked_ranks.empty()) {
    log::warn("{}: rank 0's locks do not reach {}, so {}; Lustre needs the mount option flock",
              name, ranks(sharing.unlocked_ranks), without_locks);
  }
}

void judge_folders(const Options& options, const World& world) {
  judge_folder(world, "output_dir", options.run.output_dir,
               "two jobs that start together may both write there");
  judge_folder(world, "SHARDTUNE_CACHE", cache_folder(), "jobs may each tokenize the same data");
  judge_folder(world, "HF_HUB_CACHE", HubSettings::from_environment().cache,
               "jobs may each download the same model");
}

// Shows all of the first rank's checks, and the other ranks' failures. Returns whether all passed.
bool show_kernels(const World& world, Backend& backend) {
  const Target& target = backend.target();
  const bool has_fp8 = target.compute_capability == cuda::kHopper && target.dtype != DType::F32;
  bool all_passed = true;
  int rank = 0;
  for (const std::vector<KernelCheck>& checks : world.all_gather(check_kernels(backend, has_fp8))) {
    for (const KernelCheck& check : checks) {
      all_passed = all_passed && check.passed();
      if (rank == 0 || !check.passed())
        show(world, rank == 0 ? "kernel" : fmt::format("rank {}", rank), check.verdict());
    }
    ++rank;
  }
  return all_passed;
}

// Returns the speed of gathers.
double show_links(const World& world, Members members, Backend& backend) {
  const LinkSpeed speed = measure_links(world, members, backend);
  show(world, members == Members::Job ? "all ranks" : "one node",
       fmt::format("all-gather {:.3g} GB/s, all-reduce {:.3g} GB/s", speed.gather_bytes_per_s / 1e9,
                   speed.sum_bytes_per_s / 1e9));
  return speed.gather_bytes_per_s;
}

double bytes_per_weight(const Options& options, DType dtype) {
  if (options.model.quantization == Quantization::None) return static_cast<double>(size_of(dtype));
  if (options.model.quantization == Quantization::Int8) return 1;
  return 0.5 + (options.model.double_quant ? 1.0 : 4.0) / 64;
}

void judge_links(const Options& options, const World& world, Backend& backend, double flop_per_s) {
  const double across_job = show_links(world, Members::Job, backend);
  const bool has_nodes = world.max(world.local_size()) > 1 && world.local_size() < world.size();
  const double within_node = has_nodes ? show_links(world, Members::Node, backend) : 0;
  const auto team_size = static_cast<int>(options.memory.sequence_split);
  if (team_size > 1) {
    show(world, "one team",
         fmt::format("all-to-all {:.3g} GB/s",
                     measure_exchange_bytes_per_s(world, team_size, backend) / 1e9));
  }

  const BatchSettings& batch = options.batch;
  const int64_t length = options.data.max_length;
  const int64_t tokens = ceil_div(
      std::min(batch.per_device_train_batch_size * batch.gradient_accumulation_steps * length,
               largest_budget(options, backend.target().kind, length)),
      team_size);
  const double needed = bandwidth_to_hide_gathers(bytes_per_weight(options, backend.target().dtype),
                                                  flop_per_s, tokens);
  show(world, "sharding",
       fmt::format("at {} tokens a micro-batch, gathers hide behind compute from {:.3g} GB/s",
                   tokens, needed / 1e9));
  if (across_job >= needed) return;
  log::warn(
      "with sharding: full, gathers will not hide behind compute; {}give each rank {:.0f} "
      "tokens or more a micro-batch (per_device_train_batch_size times max_length)",
      within_node >= needed ? "use sharding: node, or " : "",
      static_cast<double>(tokens) * needed / across_job);
}

}  // namespace

int run_doctor(const Options& options, Job& job) {
  const World& world = job.world();
  // First, since they matter most when the device is refused.
  show_versions(world, options.compute.device);
  judge_launch(world);
  teams_among(options, world.size());
  if (world.size() > 1) judge_folders(options, world);
  const Device device = bind_device(job, options.compute.device);
  show_ranks(world, device);

  job.enter("checking kernels");
  if (device.kind == DeviceKind::Cuda) job.note_gpu_in_use();
  const auto backend =
      open_backend(device, target_of(device, options.compute.dtype, options.compute.attention));
  if (device.kind == DeviceKind::Cuda && !show_kernels(world, *backend))
    fail("some kernels disagree with the CPU; please report it, with all of the lines above");
  job.enter("timing products");
  const double flop_per_s = measure_flop_per_s(world, *backend);
  show(world, "products",
       fmt::format("{:.3g} TFLOP/s in {}, on the slowest rank", flop_per_s / 1e12,
                   name_of(backend->target().dtype)));
  job.enter("timing collectives");
  if (world.size() > 1) judge_links(options, world, *backend, flop_per_s);
  return kExitDone;
}

}  // namespace shardtune::cli
