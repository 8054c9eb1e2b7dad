#include "cli/plan_json.h"

namespace shardtune::cli {

Json plan_json(const PlannedModel& planned) {
  const Plan& plan = planned.plan;
  const MemoryUse& use = plan.memory;
  const HostUse host = plan.host_use(plan.request.ranks_per_node);
  return {{"world_size", plan.request.world_size},
          {"base_format", planned.built.base_format},
          {"sharding", word_for(kShardings, plan.sharding)},
          {"sequence_split", plan.request.sequence_split},
          {"micro_batch_tokens", planned.cut.tokens},
          {"shares_prefixes", planned.cut.sharing.has_value()},
          {"blocks", plan.blocks},
          {"resident_blocks", plan.resident_blocks},
          {"unpacked_blocks", plan.unpacked_blocks},
          {"trimmed_blocks", plan.trimmed_blocks},
          {"recomputed_blocks", plan.recomputed_blocks},
          {"offloaded_blocks", plan.offloaded_blocks},
          {"optimizer_is_split", plan.optimizer_is_split},
          {"optimizer_on_host", plan.optimizer_on_host},
          {"fits", plan.request.memory_limit ? Json(plan.fits()) : Json()},
          {"memory_limit", plan.request.memory_limit},
          {"bytes_per_rank",
           {{"base_weights", use.base_weights},
            {"adapters", use.adapters},
            {"optimizer", use.optimizer},
            {"activations", use.activations},
            {"buffers", use.buffers},
            {"reward_model", use.reward_model},
            {"total", use.total()}}},
          {"decoding_cache_bytes", plan.cache_bytes},
          {"pinned_host_bytes", plan.host_bytes},
          {"nccl_bytes", use.nccl},
          {"host_bytes_per_node",
           {{"device", host.device},
            {"offloaded", host.offloaded},
            {"staging", host.staging},
            {"checkpoint", host.checkpoint},
            {"total", host.total()}}}};
}

}  // namespace shardtune::cli
