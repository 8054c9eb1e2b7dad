#include "plan/plan.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/hash.h"
#include "core/math.h"
#include "core/text.h"
#include "plan/compiler.h"
#include "plan/programs.h"
#include "plan/topology.h"

namespace shardtune {
namespace {

// Splitting a smaller share of the memory than this saves too little to pay for gathering adapters.
constexpr int64_t kLargeOptimizerOneIn = 50;

// Savings relieve the host only where its memory is the device's.
bool has_room(const Plan& plan) {
  return plan.request.device_memory_is_hosts() ? plan.fits() : plan.fits_device();
}

int64_t excess_over(const HostRoom& room, const Plan& plan) {
  return plan.host_use(room.ranks, room.has_rank_0).total() - room.free_bytes;
}

// Given a plan that fits with `choice.*knob` as it is, moves the knob as near to `wish` as fits.
Plan approach(const Compiler& compiler, Choice& choice, int Choice::*knob, int wish, Plan best) {
  int too_far = wish + (wish < choice.*knob ? -1 : 1);
  for (Choice trial = choice; std::abs(too_far - choice.*knob) > 1;) {
    trial.*knob = (too_far + choice.*knob) / 2;
    if (Plan plan = compiler.compile(trial); has_room(plan)) {
      best = std::move(plan);
      choice = trial;
    } else {
      too_far = trial.*knob;
    }
  }
  return best;
}

// The ends of the ladder of savings that a request allows.
std::pair<int, int> thrift_range(const PlanRequest& request, int blocks) {
  if (!request.trains() || request.recompute == Recompute::Off) return {0, 0};
  const int top = (request.device_memory_is_hosts() ? 2 : 3) * blocks;
  return {request.recompute == Recompute::On ? 2 * blocks : 0, top};
}

// An upper bound on the units that could be resident in the room that a fully sharded plan leaves.
// One stays sharded, or the plan would be that of Sharding::None.
int units_that_may_fit(const Plan& plan) {
  const std::vector<Unit>& units = plan.programs->shards.units;
  int64_t room = plan.request.memory_limit.value_or(INT64_MAX) - plan.memory.total();
  int count = 0;
  // A resident unit adds at least half its size, and may spare one gather buffer.
  while (room >= 0 && count < std::ssize(units) - 2) room -= units[++count].bytes / 2;
  return count;
}

// The fastest plan with this sharding that fits the device, or else the smallest. It is also the
// one that asks least of the host.
Plan search(const Compiler& compiler, const PlanRequest& request, int blocks, Sharding sharding) {
  const auto [least, most] = thrift_range(request, blocks);
  const bool spends = request.spends_spare_memory && request.memory_limit && request.trains() &&
                      request.target.kind == DeviceKind::Cuda;
  Choice choice{.sharding = sharding, .thrift = least, .unpacks_once_in_recompute = spends};
  Plan plan = compiler.compile(choice);
  const auto if_short = [&](bool may_help, auto Choice::*knob, auto value) {
    if (has_room(plan) || !may_help || choice.*knob == value) return;
    choice.*knob = value;
    plan = compiler.compile(choice);
  };
  const int64_t state_bytes = request.optimizer_bytes(1);
  const bool can_split = request.optimizer_bytes(plan.shard_ranks()) < state_bytes;
  const bool is_large = state_bytes >= request.memory_limit.value_or(0) / kLargeOptimizerOneIn;
  if_short(can_split && is_large, &Choice::splits_optimizer, true);
  // Handing matrices on is not worth starting to offload for.
  if (spends && !has_room(plan) && most > 2 * blocks) {
    if_short(true, &Choice::thrift, 2 * blocks);
    if_short(true, &Choice::unpacks_once_in_recompute, false);
    if (!has_room(plan)) choice.unpacks_once_in_recompute = true;
  }
  if_short(true, &Choice::thrift, most);
  if_short(true, &Choice::unpacks_once_in_recompute, false);
  if_short(can_split, &Choice::splits_optimizer, true);
  if_short(request.optimizer_can_page && !request.device_memory_is_hosts(),
           &Choice::optimizer_on_host, true);
  if (!has_room(plan)) return plan;

  plan = approach(compiler, choice, &Choice::thrift, least, std::move(plan));
  if (request.recompute == Recompute::Auto && plan.offloaded_blocks > 0) {
    Choice sparing = choice;
    sparing.spares_last_block = true;
    if (Plan faster = compiler.compile(sparing); has_room(faster)) {
      plan = std::move(faster);
      choice = sparing;
    }
  }
  if (spends && sharding == Sharding::None && !plan.is_pressed())
    plan = approach(compiler, choice, &Choice::unpacked_blocks, blocks, std::move(plan));
  if (request.sharding == Sharding::Auto && sharding != Sharding::None) {
    const int most_resident = units_that_may_fit(plan);
    plan = approach(compiler, choice, &Choice::resident_units, most_resident, std::move(plan));
  }
  return plan;
}

std::vector<Sharding> shardings_to_try(const PlanRequest& request) {
  if (request.sharding != Sharding::Auto) return {request.sharding};
  std::vector<Sharding> kinds = {Sharding::None};
  if (topology_of(request).has_node_groups()) kinds.push_back(Sharding::Node);
  if (request.world_size > 1) kinds.push_back(Sharding::Full);
  return kinds;
}

bool is_better(const Plan& plan, const Plan& other) {
  if (!plan.fits() || !other.fits()) return plan.shortfall() < other.shortfall();
  const int64_t tokens = std::max(plan.request.limits.tokens, plan.request.limits.source_tokens);
  return estimate_seconds(plan, tokens) < estimate_seconds(other, tokens);
}

Plan best_sharding(std::shared_ptr<const Graph> model, const PlanRequest& request) {
  const int blocks = model->blocks;
  const Compiler compiler(std::move(model), request);
  const std::vector<Sharding> kinds = shardings_to_try(request);
  std::optional<Plan> best;
  for (const Sharding sharding : kinds) {
    if (sharding != kinds.back() &&
        !compiler.leaves_room({.sharding = sharding,
                               .splits_optimizer = true,
                               .optimizer_on_host = request.optimizer_can_page}))
      continue;
    Plan plan = search(compiler, request, blocks, sharding);
    if (!best || is_better(plan, *best)) best = std::move(plan);
    // Wider sharding can only pay by saving recompute.
    if (!best->is_pressed()) break;
  }
  return *std::move(best);
}

// Whether decoding fewer sequences at a time might let it fit, or spare it a gather for each token.
bool is_crowded_by_cache(const Plan& plan) {
  const bool had_to_shard =
      plan.request.sharding == Sharding::Auto && plan.sharding != Sharding::None;
  if (plan.fits_device() && !had_to_shard) return false;
  for (size_t index = 0; const ProgramSpec& spec : plan.request.programs) {
    const int64_t bytes = plan.programs->table[index++].device_bytes;
    if (spec.decoding) return spec.decoding->sequences > 1 && bytes == plan.programs->arena_bytes;
  }
  return false;
}

}  // namespace

bool PlanRequest::trains() const { return std::ranges::any_of(programs, &ProgramSpec::trains); }

const ProgramSpec& PlanRequest::program(std::string_view name) const {
  const auto found = std::ranges::find(programs, name, &ProgramSpec::name);
  ST_ASSERT(found != programs.end());
  return *found;
}

HostUse Plan::host_use(int ranks, bool has_rank_0) const {
  return {.device = request.device_memory_is_hosts() ? ranks * memory.total() : 0,
          .offloaded = ranks * host_bytes,
          .staging = ranks * staging_bytes,
          .checkpoint = has_rank_0 ? checkpoint_bytes : 0};
}

const HostRoom* Plan::overrun_room() const {
  const auto excess = [&](const HostRoom& room) { return excess_over(room, *this); };
  const auto worst = std::ranges::max_element(request.host_rooms, {}, excess);
  return worst != request.host_rooms.end() && excess(*worst) > 0 ? &*worst : nullptr;
}

Shortfall Plan::shortfall() const {
  const HostRoom* room = overrun_room();
  return {std::max<int64_t>(memory.total() - request.memory_limit.value_or(INT64_MAX), 0),
          room != nullptr ? excess_over(*room, *this) : 0, passed_cudnn_limit.has_value()};
}

bool Plan::is_pressed() const {
  const int unasked =
      request.recompute == Recompute::On ? offloaded_blocks : recomputed_blocks + trimmed_blocks;
  return !fits() || unasked > 0 || optimizer_on_host;
}

Plan make_plan(std::shared_ptr<const Graph> model, const PlanRequest& request) {
  Plan best = best_sharding(std::move(model), request);
  constexpr int kHalvingsToSpareGathers = 3;  // With yet fewer rows, gathering would be faster.
  int halvings = 0;
  for (Plan plan = best; is_crowded_by_cache(plan); ++halvings) {
    if (best.fits() && halvings >= kHalvingsToSpareGathers) break;
    PlanRequest fewer = plan.request;
    for (ProgramSpec& spec : fewer.programs) {
      if (spec.decoding) spec.decoding->sequences = ceil_div(spec.decoding->sequences, 2);
    }
    plan = best_sharding(plan.model, fewer);
    if (!best.fits() || (plan.fits() && plan.sharding == Sharding::None)) best = plan;
  }
  for (const Program& program : best.programs->table) check_side_work(program);
  return best;
}

std::string describe(const MemoryUse& memory) {
  return fmt::format(
      "base weights {}, adapters {}, optimizer {}, activations {}, buffers {}{}{}",
      format_bytes(memory.base_weights), format_bytes(memory.adapters),
      format_bytes(memory.optimizer), format_bytes(memory.activations),
      format_bytes(memory.buffers),
      memory.nccl > 0 ? fmt::format(" ({} for NCCL)", format_bytes(memory.nccl)) : "",
      memory.reward_model > 0 ? ", reward model " + format_bytes(memory.reward_model) : "");
}

std::string describe(const Plan& plan) {
  const MemoryUse& memory = plan.memory;
  std::string text = fmt::format("memory: {} a rank", format_bytes(memory.total()));
  if (plan.request.memory_limit)
    text += fmt::format(", of {}", format_bytes(*plan.request.memory_limit));
  text += "\n  " + describe(memory);
  text += fmt::format("\n  sharding {}", word_for(kShardings, plan.sharding));
  if (plan.sharding != Sharding::None && plan.resident_blocks > 0)
    text += fmt::format(" with {} blocks resident", plan.resident_blocks);
  text += fmt::format("; {} of {} blocks recomputed", plan.recomputed_blocks, plan.blocks);
  if (plan.trimmed_blocks > 0) text += fmt::format(", and the norms of {}", plan.trimmed_blocks);
  if (plan.unpacked_blocks > 0) {
    text += fmt::format("\n  {} of spare memory keeps {} blocks unpacked, for speed",
                        format_bytes(memory.unpacked), plan.unpacked_blocks);
  }
  if (plan.optimizer_is_split)
    text += fmt::format("\n  the optimizer's state is split over {} ranks", plan.shard_ranks());
  for (const ProgramSpec& spec : plan.request.programs) {
    if (!spec.decoding) continue;
    text += fmt::format(
        "\n  decoding {} sequence(s) of up to {} tokens at a time, with a cache of {}",
        spec.decoding->sequences, spec.decoding->length, format_bytes(plan.cache_bytes));
  }
  if (plan.host_bytes > 0) {
    text += fmt::format("\n  in host memory, {}: the inputs of {} blocks{}",
                        format_bytes(plan.host_bytes), plan.offloaded_blocks,
                        plan.optimizer_on_host ? ", and the optimizer" : "");
  }
  const HostUse node = plan.host_use(plan.request.ranks_per_node);
  text += fmt::format("\n  host memory for a node of {} rank(s), {}: {}",
                      plan.request.ranks_per_node, format_bytes(node.total()), describe(node));
  return text;
}

uint64_t digest_of(const Plan& plan) {
  uint64_t digest = 0;
  for (const Program& program : plan.programs->table)
    digest = hash_text(to_string(program.graph), digest + program.device_bytes);
  return digest;
}

}  // namespace shardtune
