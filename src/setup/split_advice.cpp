#include "setup/split_advice.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "ops/passes.h"

namespace shardtune {
namespace {

constexpr int kLargestAdvisedSplit = 64;

// The plan of the best larger sequence_split that fits this machine: one that keeps teams within
// nodes, then one that offloads least, then the smallest.
std::optional<Plan> best_split(const std::function<Plan(int)>& plan_for, int least, int ranks) {
  const auto cost = [](const Plan& plan) {
    return std::pair(plan.request.teams_cross_nodes(), plan.host_bytes);
  };
  std::optional<Plan> best;
  for (int split = least; split <= std::min(ranks, kLargestAdvisedSplit); ++split) {
    if (ranks % split != 0) continue;
    Plan plan = plan_for(split);
    if (plan.fits() && (!best || cost(plan) < cost(*best))) best = std::move(plan);
    if (best && cost(*best) == std::pair<bool, int64_t>()) break;
  }
  return best;
}

}  // namespace

std::string advise_split(const Setup& setup, Machine machine, const Work& work, const Plan& plan) {
  const bool only_decodes = std::ranges::all_of(
      plan.request.programs, [](const ProgramSpec& spec) { return spec.decoding.has_value(); });
  if (only_decodes || !ops::is_decoder(*plan.model)) return "";
  const auto plan_for = [&](int split) {
    Options options = setup.options;
    options.memory.sequence_split = split;
    options.memory.micro_batch_tokens = "1";  // one example at a time
    return plan_model(setup.with(options), machine, work).plan;
  };
  const int now = plan.request.sequence_split;
  std::optional<Plan> best = best_split(plan_for, now + 1, machine.world_size);
  while (!best && 2 * machine.world_size <= kLargestAdvisedSplit) {
    const int ranks = machine.world_size *= 2;
    machine.ranks_per_node = std::max(machine.ranks_per_node, std::min(ranks, kUsualRanksPerNode));
    machine.host_rooms.clear();
    best = best_split(plan_for, ranks, ranks);
  }
  if (!best || plan_for(now).fits()) return "";

  std::string text = fmt::format("\n  to keep examples this long, try sequence_split: {}",
                                 best->request.sequence_split);
  if (machine.world_size > plan.request.world_size)
    text += fmt::format(" on {} ranks", machine.world_size);
  text += ", which needs " + format_bytes(best->memory.total());
  if (best->host_bytes > 0)
    text += fmt::format(", and {} of host memory a rank", format_bytes(best->host_bytes));
  return text;
}

}  // namespace shardtune
