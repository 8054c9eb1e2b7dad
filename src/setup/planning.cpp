#include "setup/planning.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "ops/scope.h"
#include "options/parse.h"
#include "setup/moment_layout.h"

namespace shardtune {
namespace {

constexpr int64_t kShortestAdvisedLength = 32;
constexpr int64_t kLowestAdvisedRank = 8;
constexpr int64_t kUsualRanksPerNode = 8;

// One way to need less memory. It takes a step each time, and returns false when it has no more.
struct Saving {
  std::string key;
  std::function<bool(Options&)> advance;
};

Saving change_to(const std::string& key, std::string Options::*field, const std::string& value) {
  return {key, [=](Options& options) { return std::exchange(options.*field, value) != value; }};
}

Saving halving(const std::string& key, int64_t Options::*field, int64_t lowest) {
  return {key, [=](Options& options) {
            if (options.*field / 2 < lowest) return false;
            options.*field /= 2;
            return true;
          }};
}

// Those that keep the result come first.
std::vector<Saving> savings_for(const Setup& setup, const Machine& machine, bool training) {
  std::vector<Saving> savings;
  if (training)
    savings.push_back(
        change_to("gradient_checkpointing", &Options::gradient_checkpointing, "auto"));
  if (machine.world_size > 1) savings.push_back(change_to("sharding", &Options::sharding, "auto"));
  savings.push_back({training ? "per_device_train_batch_size" : "per_device_eval_batch_size",
                     [=](Options& options) {
                       int64_t& size = training ? options.per_device_train_batch_size
                                                : options.per_device_eval_batch_size.value();
                       return std::exchange(size, ceil_div(size, 2)) > 1;
                     }});
  if (setup.model.facts().stored_quantization.empty())
    savings.push_back(change_to("quantization", &Options::quantization, "nf4"));
  if (training && setup.options.optim != "sgd" && machine.target.kind == DeviceKind::Cuda) {
    savings.push_back(change_to(
        "optim", &Options::optim,
        setup.options.optim.ends_with("8bit") ? "paged_adamw_8bit" : "paged_adamw_32bit"));
  }
  if (training && !setup.adapter)
    savings.push_back(halving("lora_r", &Options::lora_r, kLowestAdvisedRank));
  if (setup.task != Task::Speech) {
    savings.push_back(halving("max_length", &Options::max_length, kShortestAdvisedLength));
  }
  return savings;
}

// The data stays as it was read, so a smaller max_length shows only as a bound on it.
Workload within_max_length(Workload workload, const Setup& setup) {
  const Options& options = setup.options;
  Bucket& limits = workload.limits;
  const bool has_source = setup.task == Task::Seq2Seq;
  const int64_t items =
      options.packing && workload.training ? options.per_device_train_batch_size : limits.segments;
  int64_t& tokens = has_source ? limits.source_tokens : limits.tokens;
  int64_t& longest = has_source ? limits.longest_source : limits.longest;
  tokens = std::min(tokens, items * options.max_length);
  longest = std::min(longest, options.max_length);
  limits.labels = std::min(limits.labels, limits.tokens);
  return workload;
}

class Adviser {
 public:
  Adviser(const Setup& setup, const Machine& machine, const WorkloadFor& workload, bool training)
      : start_(setup),
        machine_(machine),
        workload_(workload),
        savings_(savings_for(setup, machine, training)) {
    Options& options = start_.options;
    if (!training)
      options.per_device_eval_batch_size =
          options.per_device_eval_batch_size.value_or(options.per_device_train_batch_size);
  }

  // One change if one is enough, else the first few together.
  std::optional<std::string> advise() const {
    for (const bool together : {false, true}) {
      Setup trial = start_;
      int64_t needed = bytes_for(trial);
      for (const Saving& saving : savings_) {
        const Options before = trial.options;
        int64_t now = needed;
        while (now > machine_.memory_limit && saving.advance(trial.options)) now = bytes_for(trial);
        if (now <= machine_.memory_limit)
          return fmt::format("try {}, which needs {}", changes_in(trial.options),
                             format_bytes(now));
        if (together && now < needed) {
          needed = now;
        } else {
          trial.options = before;
        }
      }
    }
    return std::nullopt;
  }

 private:
  int64_t bytes_for(const Setup& trial) const {
    Workload workload = workload_(trial.options);
    if (trial.options.max_length != start_.options.max_length)
      workload = within_max_length(workload, trial);
    return plan_model(trial, machine_, workload).plan.memory.total();
  }

  std::string changes_in(const Options& options) const {
    std::vector<std::string> changes;
    for (const Saving& saving : savings_) {
      const std::string value = value_text(*find_option(saving.key), options);
      const std::string now = value_text(*find_option(saving.key), start_.options);
      if (value != now) changes.push_back(fmt::format("{}: {} (now {})", saving.key, value, now));
    }
    return join(changes, " with ");
  }

  Setup start_;
  const Machine& machine_;
  const WorkloadFor& workload_;
  std::vector<Saving> savings_;
};

}  // namespace

Bucket largest_batch(const Setup& setup, const Options& options, int64_t examples) {
  Bucket limits{.segments = examples, .longest = options.max_length};
  if (setup.task == Task::Seq2Seq || setup.task == Task::Speech) {
    limits.longest = options.max_target_length;
    limits.longest_source =
        setup.task == Task::Speech ? setup.model.facts().source_rows : options.max_length;
  }
  limits.tokens = examples * limits.longest;
  limits.source_tokens = examples * limits.longest_source;
  limits.labels = setup.task == Task::SequenceClassification ? examples : limits.tokens;
  return limits;
}

Machine imagined_machine(const Options& options, const Target& target,
                         std::optional<int64_t> memory_limit) {
  const int64_t ranks = options.world_size.value_or(1);
  return {.target = target,
          .world_size = static_cast<int>(ranks),
          .ranks_per_node = static_cast<int>(
              std::min(ranks, options.ranks_per_node.value_or(kUsualRanksPerNode))),
          .memory_limit = memory_limit};
}

PlannedModel plan_model(const Setup& setup, const Machine& machine, const Workload& workload) {
  const Options& options = setup.options;
  BuiltModel built = build_model(setup, machine.target.dtype, workload.training);
  const MomentLayout moments(options.optim, lay_out_parameters(weights_of(*built.graph)));
  Plan plan = make_plan(
      built.graph,
      {.target = machine.target,
       .limits = workload.limits,
       .training = workload.training,
       .decoding = workload.decoding,
       .world_size = machine.world_size,
       .ranks_per_node = machine.ranks_per_node,
       .sharding = choice_of<Sharding>("sharding", options.sharding),
       .recompute = choice_of<Recompute>("gradient_checkpointing", options.gradient_checkpointing),
       .memory_limit = machine.memory_limit,
       .fp8 = options.fp8,
       .optimizer_bytes = workload.training ? moments.bytes() : 0,
       .optimizer_can_page = workload.training && is_paged(options.optim)});
  return {std::move(built), std::move(plan)};
}

std::string explain_misfit(const Setup& setup, const Machine& machine, const WorkloadFor& workload,
                           const Plan& plan) {
  const MemoryUse& use = plan.memory;
  const bool is_own_limit = setup.options.memory_limit == machine.memory_limit;
  const std::string more = is_own_limit
                               ? fmt::format("memory_limit: {}MiB", ceil_div(use.total(), kMiB))
                               : "more ranks, or devices with more free memory";
  const std::optional<std::string> advice =
      Adviser(setup, machine, workload, plan.request.training).advise();
  return fmt::format(
      "this does not fit in memory: each rank needs {}, but {} {}\n"
      "  base weights {}, adapters {}, optimizer {}, activations {}, buffers {}\n  {}",
      format_bytes(use.total()), is_own_limit ? "memory_limit is" : "the device has",
      format_bytes(machine.memory_limit.value_or(0)), format_bytes(use.base_weights),
      format_bytes(use.adapters), format_bytes(use.optimizer), format_bytes(use.activations),
      format_bytes(use.buffers),
      advice ? *advice + "; or " + more : "no smaller batch would fit; try " + more);
}

}  // namespace shardtune
