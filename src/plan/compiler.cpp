#include "plan/compiler.h"

#include <algorithm>

#include "core/error.h"
#include "graph/differentiate.h"
#include "graph/recompute.h"
#include "ops/add.h"
#include "ops/passes.h"
#include "parallel/insert_collectives.h"
#include "plan/kernel_limits.h"
#include "plan/programs.h"
#include "plan/topology.h"

namespace shardtune {
namespace {

constexpr int kHopper = 90;

void check_target(const Graph& model, const PlanRequest& request) {
  const Target& target = request.target;
  ST_ASSERT(model.dtype == target.dtype);
  if (target.kind == DeviceKind::Cpu) {
    if (request.fp8)
      refuse("fp8: it needs a Hopper GPU, and this run is on the CPU; set fp8: false");
    return;
  }
  if (request.fp8 && target.compute_capability != kHopper) {
    refuse(
        "fp8: it needs a Hopper GPU (compute capability 9.0), and this one is {}.{}; set fp8: "
        "false",
        target.compute_capability / 10, target.compute_capability % 10);
  }
  if (request.fp8 && target.dtype == DType::F32)
    refuse("fp8: it needs dtype bf16 or fp16, not fp32");

  check_kernel_limits(model, target, request.fp8);
}

int steps_into(const Choice& choice, int rung, int blocks) {
  const int spared = choice.spares_last_block && rung > 0 ? 1 : 0;
  return std::clamp(choice.thrift - rung * blocks, 0, blocks - spared);
}

std::vector<Keep> keep_for(const Choice& choice, int blocks) {
  std::vector<Keep> keep(blocks, Keep::Everything);
  std::fill_n(keep.begin(), steps_into(choice, 0, blocks), Keep::Costly);
  std::fill_n(keep.begin(), steps_into(choice, 1, blocks), Keep::Input);
  std::fill_n(keep.begin(), steps_into(choice, 2, blocks), Keep::InputOnHost);
  return keep;
}

int64_t loading_bytes(const Graph& model, const ShardLayout& shards, int world_size) {
  int64_t largest = 0;
  for (const Unit& unit : shards.units) {
    if (unit.sharded) largest = std::max(largest, unit.gathered_bytes(world_size));
  }
  return staging_bytes(model.weights) + largest;
}

Graph graph_for(const ProgramSpec& spec, int sequence_split, Graph graph) {
  std::erase_if(graph.results, [&](const auto& result) {
    return std::ranges::count(spec.results, result.first) == 0;
  });
  ST_ASSERT(graph.results.size() == spec.results.size());
  if (spec.decoding) ops::draw_tokens(graph, *spec.decoding);
  if (!spec.decoding && sequence_split > 1) ops::split_sequences(graph, sequence_split);
  if (spec.shares_prefixes) ops::share_prefixes(graph);
  ops::join_linears(graph, spec.decoding.has_value());
  if (spec.trains) {
    graph = differentiate(graph, std::make_shared<ops::Add>());
  } else {
    prune(graph);
  }
  ops::fuse(graph);
  if (spec.decoding) ops::cache_keys(graph, *spec.decoding);
  return graph;
}

int64_t persistent_bytes(const Program& program) {
  int64_t bytes = 0;
  for (const Value value : program.graph.persistent)
    bytes += program.placements[value.id].buffer.bytes;
  return bytes;
}

int64_t reference_bytes(const std::vector<Weight>& weights) {
  int64_t bytes = 0;
  for (const Weight& weight : weights)
    bytes += weight.of_reference ? packed_bytes(weight.layout) : 0;
  return bytes;
}

}  // namespace

Compiler::Compiler(std::shared_ptr<const Graph> model, const PlanRequest& request) {
  check_target(*model, request);
  blank_ = {.request = request,
            .blocks = model->blocks,
            .model = model,
            .parameters = lay_out_parameters(model->weights)};
  if (request.trains() && blank_.parameters.count == 0)
    refuse("nothing would be trained: name some lora_target_modules or modules_to_save");
  for (const ProgramSpec& spec : request.programs)
    graphs_.push_back(graph_for(spec, request.sequence_split, *model));
}

Plan Compiler::count_fixed_memory(const Choice& choice, Programs& programs) const {
  Plan plan = blank_;
  const PlanRequest& request = plan.request;
  programs.shards = group_into_units(plan.model->weights);
  if (choice.sharding != Sharding::None) programs.shards.shard_all_but(choice.resident_units);

  plan.sharding = choice.sharding;
  plan.resident_blocks = plan.blocks;
  for (const Unit& unit : programs.shards.units) {
    if (unit.sharded && unit.block != kNoBlock) --plan.resident_blocks;
  }
  plan.offloaded_blocks = steps_into(choice, 2, plan.blocks);
  plan.recomputed_blocks = steps_into(choice, 1, plan.blocks);
  plan.trimmed_blocks = steps_into(choice, 0, plan.blocks) - plan.recomputed_blocks;
  plan.optimizer_is_split = choice.splits_optimizer;
  plan.optimizer_on_host = choice.optimizer_on_host;

  const int64_t reference = reference_bytes(plan.model->weights);
  const int64_t parameters = plan.parameters.count * size_of(DType::F32);
  plan.memory.base_weights = programs.shards.bytes_per_rank(plan.shard_ranks()) - reference;
  plan.memory.adapters = parameters * (request.trains() ? 2 : 1) + reference;
  (choice.optimizer_on_host ? plan.host_bytes : plan.memory.optimizer) =
      request.optimizer_bytes(choice.splits_optimizer ? plan.shard_ranks() : 1);
  plan.memory.nccl = topology_of(request).nccl_bytes(request.target);
  plan.memory.buffers = backend_reserved_bytes(request.target) + plan.memory.nccl;
  plan.checkpoint_bytes =
      request.checkpoint_copies * (parameters + request.optimizer_bytes(1) + reference);
  return plan;
}

bool Compiler::leaves_room(const Choice& choice) const {
  Programs unused;
  const std::optional<int64_t>& limit = blank_.request.memory_limit;
  return !limit || count_fixed_memory(choice, unused).memory.total() < *limit;
}

Plan Compiler::compile(const Choice& choice) const {
  const auto programs = std::make_shared<Programs>();
  Plan plan = count_fixed_memory(choice, *programs);
  const PlanRequest& request = plan.request;
  programs->arena_bytes =
      std::max(kPrepareUpdateWorkspaceBytes,
               loading_bytes(*plan.model, programs->shards, request.world_size));

  for (const ProgramSpec& spec : request.programs) {
    const Bucket limits = request.limits_of(spec);
    const Bucket room = request.target.kind == DeviceKind::Cpu ? pad_for_cpu(limits) : limits;
    Graph graph = graphs_[programs->table.size()];
    // Evaluation leaves FP8 out, so that it measures the adapter as it will be served.
    const Sizing sizing{request.target, part_of(room, graph.team_size), spec.trains && request.fp8,
                        spec.decoding.has_value()};
    if (spec.trains) {
      const std::vector<Keep> keep = keep_for(choice, plan.blocks);
      recompute(graph, keep);
      ops::round_at_source(graph, sizing);
      ops::keep_unpacked(graph, sizing, choice.unpacked_blocks, choice.unpacks_once_in_recompute);
      offload(graph, keep);
    }
    insert_gathers(graph, programs->shards, request.world_size);
    if (spec.trains && request.world_size > 1) insert_reductions(graph, plan.parameters);
    const Program& program = programs->table.emplace_back(assign_offsets(std::move(graph), sizing));
    programs->arena_bytes = std::max(programs->arena_bytes, program.device_bytes);
    programs->host_arena_bytes = std::max(programs->host_arena_bytes, program.host_bytes);
    plan.memory.activations = std::max(plan.memory.activations, program.activation_bytes);
    plan.memory.unpacked += program.lasting_bytes;
    if (spec.trains) plan.passed_cudnn_limit = passed_cudnn_limit(program);
    plan.cache_bytes += persistent_bytes(program);
  }

  plan.memory.buffers += programs->arena_bytes - plan.memory.activations + plan.memory.unpacked;
  if (plan.memory.unpacked > 0) plan.unpacked_blocks = choice.unpacked_blocks;
  plan.host_bytes += programs->host_arena_bytes;
  if (request.target.kind == DeviceKind::Cuda)
    plan.staging_bytes = pinned_staging_bytes(*programs, plan.model->weights);
  plan.programs = programs;
  return plan;
}

}  // namespace shardtune
