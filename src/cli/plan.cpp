
#include "cli/commands.h"
#include "cli/plan_json.h"
#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "setup/planning.h"

namespace shardtune::cli {
namespace {

constexpr int kAssumedComputeCapability = 90;
// What a process loses of a GPU's memory before it allocates: its context, and a margin.
constexpr int64_t kGpuOverheadBytes = kGiB;

// This machine's GPU if it has one, and else a Hopper GPU of unknown size.
Machine machine_for(const Options& options) {
  Device device;
  std::optional<int64_t> limit = options.memory_limit;
  if (options.device != "cpu") {
    device = {.kind = DeviceKind::Cuda, .compute_capability = kAssumedComputeCapability};
    if (count_gpus().count > 0) {
      device.gpu = describe_gpu(0);
      device.compute_capability = device.gpu.compute_capability;
      limit = limit.value_or(device.gpu.memory_bytes - kGpuOverheadBytes);
    }
  }
  return imagined_machine(options, target_of(device, dtype_of(options)), limit);
}

// An encoder-decoder's evaluation also decodes, which needs a cache.
Workload largest_workload(const Setup& setup, const Options& options, bool evaluates) {
  constexpr int64_t kLongestDecoderPrompt = 4;  // Whisper's
  Workload workload{.limits = largest_batch(setup, options, options.per_device_train_batch_size)};
  if (evaluates && workload.limits.source_tokens > 0) {
    workload.decoding = {.sequences = workload.limits.segments,
                         .length = kLongestDecoderPrompt +
                                   options.max_new_tokens.value_or(options.max_target_length)};
  }
  return workload;
}

}  // namespace

Json plan_json(const Plan& plan) {
  const MemoryUse& use = plan.memory;
  return {{"world_size", plan.request.world_size},
          {"sharding", name_of(plan.sharding)},
          {"blocks", plan.blocks},
          {"resident_blocks", plan.resident_blocks},
          {"trimmed_blocks", plan.trimmed_blocks},
          {"recomputed_blocks", plan.recomputed_blocks},
          {"offloaded_blocks", plan.offloaded_blocks},
          {"optimizer_on_host", plan.optimizer_on_host},
          {"fits", plan.fits},
          {"memory_limit", plan.request.memory_limit},
          {"bytes_per_rank",
           {{"base_weights", use.base_weights},
            {"adapters", use.adapters},
            {"optimizer", use.optimizer},
            {"activations", use.activations},
            {"buffers", use.buffers},
            {"total", use.total()}}},
          {"pinned_host_bytes", plan.host_bytes}};
}

int run_plan(const Options& options) {
  Options without_data = options;
  without_data.train_file.clear();
  without_data.validation_file.clear();
  const Setup setup = open_model(without_data, {});
  const Machine machine = machine_for(setup.options);
  const bool evaluates = !options.validation_file.empty() || options.validation_split;
  const WorkloadFor workload = [&](const Options& tried) {
    return largest_workload(setup, tried, evaluates);
  };
  const Plan plan = plan_model(setup, machine, workload(setup.options)).plan;
  if (options.json) {
    fmt::print("{}\n", plan_json(plan).dump());
  } else {
    const Bucket& limits = plan.request.limits;
    fmt::print("{}, {}, on {} {} rank(s) in {}, each with {} examples of {} tokens\n{}\n",
               setup.options.model_name_or_path, setup.options.task, machine.world_size,
               machine.target.kind == DeviceKind::Cuda ? "GPU" : "CPU",
               name_of(machine.target.dtype), limits.segments,
               limits.longest + limits.longest_source, describe(plan));
  }
  if (plan.fits == false) log::warn("{}", explain_misfit(setup, machine, workload, plan));
  return kExitDone;
}

}  // namespace shardtune::cli
