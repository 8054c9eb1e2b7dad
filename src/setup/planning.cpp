#include "setup/planning.h"

#include <fmt/core.h>

#include <algorithm>

#include "graph/graph.h"
#include "setup/agreed.h"
#include "setup/moment_layout.h"
#include "setup/resolve.h"
#include "setup/reward_model.h"

namespace shardtune {
namespace {

// A base is quantized to save memory. Only a limit grants more, or the choice of FP8 for speed.
bool may_spend_spare_memory(const Options& options) {
  return options.memory.memory_limit ||
         (options.compute.fp8 && options.memory.gradient_checkpointing != Recompute::On);
}

PlanRequest request_for(const Setup& setup, const Machine& machine, const Graph& model,
                        const Workload& workload) {
  const Options& options = setup.options;
  const auto optimizer_bytes = [optim = workload.training ? options.optimizer.optim : Optim::Sgd,
                                parameters = lay_out_parameters(model.weights)](int ranks) {
    return MomentLayout(optim, parameters, {.ranks = ranks}).bytes();
  };
  return {.target = machine.target,
          .limits = setup.objective->with_room_to_survey(workload.limits),
          .programs = programs_for(model, workload, options.memory.cuda_graphs),
          .world_size = machine.world_size,
          .ranks_per_node = machine.ranks_per_node,
          .sequence_split = machine.world_size / teams_among(options, machine.world_size),
          .sharding = options.memory.sharding,
          .recompute = options.memory.gradient_checkpointing,
          .memory_limit = machine.memory_limit,
          .host_rooms = machine.host_rooms,
          .has_unified_memory = machine.has_unified_memory,
          .fp8 = options.compute.fp8,
          .spends_spare_memory = may_spend_spare_memory(options),
          .optimizer_bytes = optimizer_bytes,
          .optimizer_can_page = workload.training && is_paged(options.optimizer.optim)};
}

// cuDNN's attention cannot follow a prefix, and a label in one may lie on another member of a team.
std::optional<Sharing> sharing_for(const Setup& setup, const Target& target, const Graph& model) {
  const MemorySettings& memory = setup.options.memory;
  const bool is_wanted = memory.share_prefixes && memory.sequence_split == 1 &&
                         target.attention != AttentionMethod::Cudnn;
  return is_wanted ? model.sharing : std::nullopt;
}

using PlanFor = std::function<Plan(const CutChoice&, const Machine&)>;

std::pair<CutChoice, Plan> fastest_of(const std::vector<CutChoice>& choices, const Machine& machine,
                                      const PlanFor& plan_for) {
  std::pair<CutChoice, Plan> best;
  std::optional<std::pair<Shortfall, double>> least;
  for (const CutChoice& choice : choices) {
    const Plan plan = plan_for(choice, machine);
    const std::pair cost{plan.shortfall(), static_cast<double>(choice.rounds) *
                                               estimate_seconds(plan, choice.mean_tokens)};
    if (!least || cost < *least) {
      least = cost;
      best = {choice, plan};
    }
    // Smaller cuts can only pay by saving recompute or gathers.
    if (!plan.is_pressed() && plan.sharding == Sharding::None) break;
  }
  return best;
}

}  // namespace

Machine imagined_machine(const CommandSettings& command, const Target& target,
                         std::optional<int64_t> memory_limit) {
  const int64_t ranks = command.world_size.value_or(1);
  return {.target = target,
          .world_size = static_cast<int>(ranks),
          .ranks_per_node = static_cast<int>(
              std::min(ranks, command.ranks_per_node.value_or(kUsualRanksPerNode))),
          .memory_limit = memory_limit};
}

PlannedModel plan_model(const Setup& setup, const Machine& machine, const Work& work, Job* job) {
  const BuiltModel built =
      build_model(setup, machine.target.dtype, work.training || work.needs_adapter);
  const int64_t taken = bytes_of_reward_model(setup, machine);
  const auto plan_of = [&](const Workload& start, const Machine& on) {
    PlanRequest request = request_for(setup, on, *built.graph, work.widen(start, setup));
    request.checkpoint_copies = work.checkpoint_copies;
    if (request.memory_limit) *request.memory_limit -= taken;
    Plan plan = make_plan(built.graph, request);
    plan.request.memory_limit = on.memory_limit;
    plan.memory.reward_model = taken;
    return plan;
  };
  if (!work.training) return {built, plan_of({}, machine)};

  const PlanFor plan_for = [&](const CutChoice& choice, const Machine& on) {
    return plan_of({.limits = choice.limits,
                    .training = true,
                    .shares_prefixes = choice.cut.sharing.has_value()},
                   on);
  };
  const int teams = teams_among(setup.options, machine.world_size);
  const std::vector<CutChoice> choices = agreed(job, [&] {
    return cut_choices(setup, *work.training, machine.target, teams,
                       sharing_for(setup, machine.target, *built.graph));
  });
  // A CPU run repeats to the bit, so its cut follows the free memory only if it must.
  const std::optional<int64_t>& own_limit = setup.options.memory.memory_limit;
  if (machine.target.kind == DeviceKind::Cpu && machine.memory_limit != own_limit) {
    Machine steady = machine;
    steady.memory_limit = own_limit;
    steady.host_rooms.clear();
    const CutChoice choice = fastest_of(choices, steady, plan_for).first;
    if (const Plan plan = plan_for(choice, machine); plan.fits()) return {built, plan, choice.cut};
  }
  const auto [choice, plan] = fastest_of(choices, machine, plan_for);
  return {built, plan, choice.cut};
}

std::string describe(const PlannedModel& planned) {
  std::string text = fmt::format("{}\n  the base is held as {}", describe(planned.plan),
                                 planned.built.base_format);
  if (!planned.plan.request.trains()) return text;
  text += fmt::format("\n  micro-batches of up to {} tokens", planned.cut.tokens);
  if (planned.cut.sharing) text += ", with shared prefixes computed once";
  if (const int split = planned.plan.request.sequence_split; split > 1)
    text += fmt::format(", each split over {} ranks", split);
  if (planned.plan.request.teams_cross_nodes()) text += " that are not all on one node";
  return text;
}

}  // namespace shardtune
