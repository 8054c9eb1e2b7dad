// How long a plan takes.

#include <algorithm>

#include "plan/plan.h"
#include "plan/programs.h"

namespace shardtune {
namespace {

// Nominal speeds. They only rank plans against each other, so they need only be roughly right.
struct Speeds {
  double flops_per_s;
  double node_bytes_per_s;
  double network_bytes_per_s;
  double rows_to_unpack;  // Unpacking a matrix takes as long as multiplying this many rows by it.
};
constexpr Speeds kGpuSpeeds{500e12, 100e9, 20e9, 300};
constexpr Speeds kCpuSpeeds{200e9, 5e9, 1e9, 30};

// What each saving adds to a block's time, in forward passes.
constexpr double kTrimCost = 0.02;
constexpr double kRecomputeCost = 0.75;
constexpr double kOffloadCost = 0.02;
constexpr double kPagingCost = 0.05;
constexpr double kHiddenGatherCost = 0.02;
// What is left of rows_to_unpack for a matrix that stays unpacked, as measured on an H200.
constexpr double kUnpackedShare = 0.65;

}  // namespace

double estimate_seconds(const Plan& plan, int64_t tokens) {
  const PlanRequest& request = plan.request;
  const Speeds& speeds = request.target.kind == DeviceKind::Cuda ? kGpuSpeeds : kCpuSpeeds;
  const bool crosses_nodes =
      plan.sharding == Sharding::Full && request.world_size > request.ranks_per_node;
  const double bytes_per_s = crosses_nodes ? speeds.network_bytes_per_s : speeds.node_bytes_per_s;

  const double own_tokens = static_cast<double>(tokens) / request.sequence_split;

  double seconds = 0;
  for (const Unit& unit : plan.programs->shards.units) {
    double forward = 0;
    for (const WeightId id : unit.weights) {
      const Weight& weight = plan.model->weights[id];
      const double share = weight.of_expert ? weight.of_expert->share_of_tokens : 1;
      const bool stays_unpacked =
          unit.block != kNoBlock && unit.block < plan.unpacked_blocks && !weight.of_expert;
      const double rows =
          own_tokens * share + speeds.rows_to_unpack * (stays_unpacked ? kUnpackedShare : 1);
      forward += 2 * rows * static_cast<double>(weight.elements()) / speeds.flops_per_s;
    }
    double backward = forward * (plan.optimizer_on_host ? 1 + kPagingCost : 1);
    if (unit.block != kNoBlock) {
      if (unit.block < plan.recomputed_blocks + plan.trimmed_blocks)
        backward += kTrimCost * forward;
      if (unit.block < plan.recomputed_blocks) backward += kRecomputeCost * forward;
      if (unit.block < plan.offloaded_blocks) backward += kOffloadCost * forward;
    }
    const double gather = unit.sharded ? static_cast<double>(unit.bytes) / bytes_per_s : 0;
    seconds += std::max(forward, gather) + std::max(backward, gather) + kHiddenGatherCost * gather;
  }
  return seconds;
}

}  // namespace shardtune
