
#include "cli/commands.h"
#include "cli/plan_json.h"
#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "setup/planning.h"
#include "setup/resolve.h"

namespace shardtune::cli {
namespace {

constexpr int kAssumedComputeCapability = 90;
// What a process loses of a GPU's memory before it allocates: its context, and a margin.
constexpr int64_t kGpuOverheadBytes = kGiB;

// This machine's GPU if it has one, and else a Hopper GPU of unknown size.
Machine machine_for(const Options& options) {
  Device device;
  std::optional<int64_t> on_host;
  std::optional<int64_t> limit = options.memory.memory_limit;
  if (options.compute.device != DeviceRequest::Cpu) {
    device = {.kind = DeviceKind::Cuda, .compute_capability = kAssumedComputeCapability};
    if (count_gpus().count > 0) {
      device.gpu = describe_gpu(0);
      device.compute_capability = device.gpu.compute_capability;
      limit = limit.value_or(device.gpu.memory_bytes - kGpuOverheadBytes);
      if (device.gpu.is_integrated) on_host = 0;
    } else {
      log::info("no GPU was found, so this is planned for a Hopper GPU");
    }
  }
  Machine machine = imagined_machine(
      options.command, target_of(device, options.compute.dtype, options.compute.attention), limit);
  machine.host_memory_limit = on_host;
  return machine;
}

// An encoder-decoder's evaluation also decodes, which needs a cache.
Workload with_largest_decoding(Workload workload, const Setup& setup) {
  const Options& options = setup.options;
  constexpr int64_t kLongestDecoderPrompt = 4;  // Whisper's
  if (options.data.has_validation() && workload.limits.source_tokens > 0) {
    workload.decoding = {
        .sequences = std::min(workload.limits.segments, options.batch.eval_batch_size()),
        .length = kLongestDecoderPrompt +
                  options.run.max_new_tokens.value_or(options.data.max_target_length)};
  }
  return workload;
}

}  // namespace

Json plan_json(const PlannedModel& planned) {
  const Plan& plan = planned.plan;
  const MemoryUse& use = plan.memory;
  return {{"world_size", plan.request.world_size},
          {"sharding", word_for(kShardings, plan.sharding)},
          {"micro_batch_tokens", planned.cut.tokens},
          {"shares_prefixes", planned.cut.sharing.has_value()},
          {"blocks", plan.blocks},
          {"resident_blocks", plan.resident_blocks},
          {"trimmed_blocks", plan.trimmed_blocks},
          {"recomputed_blocks", plan.recomputed_blocks},
          {"offloaded_blocks", plan.offloaded_blocks},
          {"optimizer_on_host", plan.optimizer_on_host},
          {"fits", plan.request.memory_limit ? Json(plan.fits()) : Json()},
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
  Setup setup = set_up(options, {});
  resolve_batches(setup.options, static_cast<int>(options.command.world_size.value_or(1)));
  const Machine machine = machine_for(setup.options);
  const Work work{.training = Steps(), .widen = with_largest_decoding};
  const PlannedModel planned = plan_model(setup, machine, work);
  const Plan& plan = planned.plan;

  if (options.command.json) {
    fmt::print("{}\n", plan_json(planned).dump());
  } else {
    fmt::print("{}, {}, on {} {} rank(s) in {}, each with {} examples of {} tokens\n{}\n",
               setup.options.model.model_name_or_path, setup.objective->row().name(),
               machine.world_size, machine.target.kind == DeviceKind::Cuda ? "GPU" : "CPU",
               name_of(machine.target.dtype),
               ceil_div(setup.options.batch.global_batch_size.value_or(1), machine.world_size),
               work_of(setup.objective->largest()), describe(planned));
  }
  if (!plan.fits()) log::warn("{}", explain_misfit(setup, machine, work, plan));
  return kExitDone;
}

}  // namespace shardtune::cli
