#include "setup/runner.h"

#include <algorithm>

#include "core/error.h"
#include "core/limits.h"
#include "core/log.h"
#include "core/text.h"
#include "ops/scope.h"
#include "setup/attention_check.h"
#include "setup/host_rooms.h"
#include "setup/resolve.h"

namespace shardtune {
namespace {

// The host also holds the data, the program and a checkpoint on its way to disk.
int64_t usable_bytes(int64_t free, const Device& device) {
  const bool is_hosts = device.kind == DeviceKind::Cpu || device.gpu.is_integrated;
  return is_hosts ? free - free / 10 : free - std::max(128 * kMiB, free / 100);
}

// `ulimit` is for each process, and also counts the stacks of threads that have yet to start.
int64_t free_bytes_for_rank(const Backend& backend, const Device& device) {
  const int64_t share = backend.free_bytes() / device.ranks_sharing;
  const std::optional<int64_t> left = memory_left_under_ulimit();
  if (!left || device.kind != DeviceKind::Cpu) return share;
  return std::clamp<int64_t>(*left - 128 * kMiB - 16 * kMiB * device.threads, 0, share);
}

Topology topology_for(const Options& options, const World& world) {
  Machine machine{.world_size = world.size(), .ranks_per_node = world.smallest_node()};
  if (options.command.simulated_link_gbps) machine = imagined_machine(options.command, {}, {});
  return {machine.world_size, machine.ranks_per_node, options.memory.sharding,
          machine.world_size / teams_among(options, machine.world_size)};
}

}  // namespace

Runner::Runner(Job& job, const Setup& setup, const Work& work)
    : job_(job), setup_(setup), backend_(open_backend(setup.device, setup.target)) {
  const Options& options = setup.options;
  job.enter("connecting");
  if (setup.target.kind == DeviceKind::Cuda) job.note_gpu_in_use();
  Links links = connect();
  job.enter("planning");
  const Machine machine = describe_machine();
  PlannedModel planned = plan_model(setup, machine, work, &job);
  Plan& plan = planned.plan;
  if (!plan.fits()) refuse("{}", explain_misfit(setup, machine, work, plan));
  built_ = planned.built;
  cut_ = planned.cut;
  // Ranks with unlike plans, as unlike builds may make, would wait for each other forever.
  job.require_same(
      "plan", fmt::format("{}\nprograms with digest {:016x}", describe(planned), digest_of(plan)));
  const AdapterRole role = plan.request.trains() ? AdapterRole::Start : AdapterRole::Finished;
  const std::vector<Weight>& weights = weights_of(*built_.graph);
  if (setup.adapter)
    check_adapter_fits(*setup.adapter, options.adapter.adapter_name_or_path, weights,
                       setup.store.get(), role);
  if (setup.reference)
    check_adapter_fits(*setup.reference, setup.reference->name_or_path, weights, setup.store.get(),
                       AdapterRole::Reference);
  log::info("{}", describe(planned));
  check_planned_attention(*backend_, plan);

  job.enter("loading the model");
  engine_ = std::make_unique<Engine>(
      *backend_, std::move(links), std::move(plan),
      EngineOptions{.store = setup.store.get(),
                    .seed = static_cast<uint64_t>(options.batch.seed),
                    .initializer_range = setup.model.facts().initializer_range,
                    .on_progress = [&job](double /*share*/) { job.progress(); }});
  if (setup.adapter) load(setup.adapter->tensors, role);
  if (setup.reference) load(setup.reference->tensors, AdapterRole::Reference);
}

Links Runner::connect() const {
  const Topology topology = topology_for(setup_.options, world());
  const std::optional<double>& link_gbps = setup_.options.command.simulated_link_gbps;
  return link_gbps ? simulate_ranks(*link_gbps * 1e9, *backend_, topology)
                   : connect_ranks(world(), *backend_, topology);
}

Machine Runner::describe_machine() const {
  const Options& options = setup_.options;
  const Topology topology = topology_for(options, world());
  const bool is_simulated = options.command.simulated_link_gbps.has_value();
  // NCCL has taken its memory by now, so this cancels the allowance that every plan makes for it.
  const int64_t allowance = is_simulated ? 0 : topology.nccl_bytes(setup_.target);
  const int64_t free =
      allowance +
      world().min(usable_bytes(free_bytes_for_rank(*backend_, setup_.device), setup_.device));
  if (options.memory.memory_limit > free) {
    log::warn("memory_limit is {}, but each rank has only {}",
              format_bytes(options.memory.memory_limit.value_or(0)), format_bytes(free));
  }
  const HostReport own{world().host_of(world().rank()), cpu::memory_pools()};
  return {.target = setup_.target,
          .world_size = topology.world_size,
          .ranks_per_node = topology.ranks_per_node,
          .memory_limit = std::min(free, options.memory.memory_limit.value_or(free)),
          .host_rooms = host_rooms(world().all_gather(own)),
          .has_unified_memory = setup_.device.gpu.is_integrated};
}

void Runner::load(std::span<const NamedTensor> tensors, AdapterRole role) {
  const std::vector<Weight>& weights = engine_->weights();
  for (WeightId id = 0; id < std::ssize(weights); ++id) {
    if (!takes_values_from(weights[id], role)) continue;
    if (const NamedTensor* tensor = find_tensor(tensors, weights[id].name))
      engine_->assign(id, held_values(weights[id], *tensor));
  }
}

}  // namespace shardtune
