// What to change when a plan does not fit.

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "options/parse.h"
#include "setup/planning.h"
#include "setup/split_advice.h"

namespace shardtune {
namespace {

constexpr int64_t kShortestAdvisedLength = 32;
constexpr int64_t kLowestAdvisedRank = 8;

// One way to need less memory. It takes a step each time, and returns false when it has no more.
struct Saving {
  std::string key;
  std::function<bool(Options&)> advance;
};

Saving change_to(const std::string& key, const std::string& value) {
  return {key, [key, value](Options& options) {
            const OptionSpec& spec = *find_option(key);
            if (plain_value(spec, options) == value) return false;
            store_value(spec, {.values = {value}}, options);
            return true;
          }};
}

Saving halving(const std::string& key, int64_t lowest) {
  return {key, [key, lowest](Options& options) {
            int64_t& value = *std::get<int64_t*>(find_option(key)->field(options));
            if (value / 2 < lowest) return false;
            value /= 2;
            return true;
          }};
}

// Those that keep the result come first.
std::vector<Saving> savings_for(const Setup& setup, const Machine& machine, bool training) {
  std::vector<Saving> savings;
  if (training) savings.push_back(change_to("gradient_checkpointing", "auto"));
  if (machine.world_size > 1) savings.push_back(change_to("sharding", "auto"));
  // It spares the nodes' own communicators.
  if (machine.world_size > machine.ranks_per_node) savings.push_back(change_to("sharding", "full"));
  if (training) {
    savings.push_back(change_to("micro_batch_tokens", "auto"));
  } else {
    savings.push_back({"per_device_eval_batch_size", [](Options& options) {
                         int64_t& size = options.batch.per_device_eval_batch_size.value();
                         return std::exchange(size, ceil_div(size, 2)) > 1;
                       }});
  }
  if (setup.model.facts().stored_quantization.empty())
    savings.push_back(change_to("quantization", "nf4"));
  if (training && setup.options.optimizer.optim != Optim::Sgd &&
      machine.target.kind == DeviceKind::Cuda) {
    savings.push_back(change_to("optim", is_8bit(setup.options.optimizer.optim)
                                             ? "paged_adamw_8bit"
                                             : "paged_adamw_32bit"));
  }
  if (training && !setup.adapter) savings.push_back(halving("lora_r", kLowestAdvisedRank));
  // Where examples are sampled, the usual limit costs memory too.
  const int64_t usual =
      setup.objective->sampled() != nullptr ? setup.objective->usual_new_tokens() : 0;
  savings.push_back({"max_new_tokens", [usual](Options& options) {
                       const int64_t half = options.run.max_new_tokens.value_or(usual) / 2;
                       if (half >= kShortestAdvisedLength) options.run.max_new_tokens = half;
                       return half >= kShortestAdvisedLength;
                     }});
  if (setup.objective->row().uses("max_length")) {
    savings.push_back(halving("max_length", kShortestAdvisedLength));
  }
  return savings;
}

// The data stays as it was read, so a smaller max_length shows only as a bound on it.
Workload within_max_length(Workload workload, const Setup& setup) {
  const Options& options = setup.options;
  Bucket& limits = workload.limits;
  const int64_t items = options.data.packing && workload.training
                            ? options.batch.per_device_train_batch_size
                            : ceil_div(limits.segments, setup.objective->sequences_per_example());
  const Bucket most = largest_batch(setup, items);
  for (const auto size :
       {&Bucket::tokens, &Bucket::source_tokens, &Bucket::longest, &Bucket::longest_source})
    limits.*size = std::min(limits.*size, most.*size);
  limits.labels = std::min(limits.labels, limits.tokens);
  if (std::optional<DecodeSpec>& spec = workload.decoding) {
    spec->source_length = std::min(spec->source_length, options.data.max_length);
    spec->prompt_length = std::min(spec->prompt_length, options.data.max_length);
    spec->length = std::min(spec->length, spec->prompt_length + spec->new_tokens);
  }
  return workload;
}

Work within_max_length(Work work, const Setup& setup) {
  if (work.training && work.training->order != nullptr) {
    Examples& examples = work.training->examples;
    examples.sizes = [sizes = examples.sizes, &setup](int64_t index) {
      return within_max_length({.limits = sizes(index)}, setup).limits;
    };
  }
  work.widen = [widen = work.widen](const Workload& workload, const Setup& tried) {
    return within_max_length(widen(workload, tried), tried);
  };
  return work;
}

class Adviser {
 public:
  Adviser(const Setup& setup, const Machine& machine, const Work& work, bool training)
      : start_(setup),
        machine_(machine),
        work_(work),
        savings_(savings_for(setup, machine, training)) {
    BatchSettings& batch = start_.options.batch;
    if (!training) batch.per_device_eval_batch_size = batch.eval_batch_size();
  }

  // One change if one is enough, else the first few together.
  std::optional<std::string> advise() const {
    for (const bool together : {false, true}) {
      Options trial = start_.options;
      int64_t needed = bytes_for(trial);
      for (const Saving& saving : savings_) {
        const Options before = trial;
        int64_t now = needed;
        while (now > machine_.memory_limit && saving.advance(trial)) now = bytes_for(trial);
        if (now <= machine_.memory_limit)
          return fmt::format("try {}, which needs {}", changes_in(trial), format_bytes(now));
        if (together && now < needed) {
          needed = now;
        } else {
          trial = before;
        }
      }
    }
    return std::nullopt;
  }

 private:
  int64_t bytes_for(const Options& options) const {
    Setup trial = start_.with(options);
    const bool is_shorter = options.data.max_length != start_.options.data.max_length;
    if (is_shorter) trial.options.memory.share_prefixes = false;  // since the ids are not cut
    return plan_model(trial, machine_, is_shorter ? within_max_length(work_, trial) : work_)
        .plan.memory.total();
  }

  std::string changes_in(const Options& options) const {
    std::vector<std::string> changes;
    for (const Saving& saving : savings_) {
      const std::string value = value_text(*find_option(saving.key), options);
      const std::string now = value_text(*find_option(saving.key), start_.options);
      const std::string change = fmt::format("{}: {} (now {})", saving.key, value, now);
      if (value != now && std::ranges::count(changes, change) == 0) changes.push_back(change);
    }
    return join(changes, " with ");
  }

  Setup start_;
  const Machine& machine_;
  const Work& work_;
  std::vector<Saving> savings_;
};

std::string explain_overrun(const Options& options, const Plan& plan, const HostRoom& room) {
  const HostUse use = plan.host_use(room.ranks, room.has_rank_0);
  const int64_t excess = plan.shortfall().host_bytes;
  std::vector<std::string> remedies = {
      fmt::format("{} more memory for each node (--mem under Slurm)", format_bytes(excess))};
  if (room.ranks > 1 && use.checkpoint < room.free_bytes)
    remedies.emplace_back("fewer ranks on a node");
  if (plan.offloaded_blocks > 0 || use.device >= excess)
    remedies.emplace_back("a smaller micro_batch_tokens or max_length");
  if (use.checkpoint >= excess || plan.optimizer_on_host) {
    const Optim optim = options.optimizer.optim;
    if (optim != Optim::Sgd && !is_8bit(optim))
      remedies.emplace_back(is_paged(optim) ? "optim: paged_adamw_8bit" : "optim: adamw_8bit");
    remedies.emplace_back("a lower lora_r");
  }
  return fmt::format(
      "this does not fit in host memory: {} rank(s) would need {}, but {} has {} to spare\n"
      "  {}\n  try {}",
      room.ranks, format_bytes(use.total()), room.name, format_bytes(room.free_bytes),
      describe(use), join(remedies, "; or "));
}

std::string explain_shortage(const Setup& setup, const Machine& machine, const Work& work,
                             const Plan& plan) {
  const MemoryUse& use = plan.memory;
  const bool is_own_limit = setup.options.memory.memory_limit == machine.memory_limit;
  const std::string more = is_own_limit
                               ? fmt::format("memory_limit: {}MiB", ceil_div(use.total(), kMiB))
                               : "more ranks, or devices with more free memory";
  const std::optional<std::string> advice =
      Adviser(setup, machine, work, plan.request.trains()).advise();
  return fmt::format("this does not fit in memory: each rank needs {}, but {} {}\n  {}\n  {}",
                     format_bytes(use.total()), is_own_limit ? "memory_limit is" : "the device has",
                     format_bytes(machine.memory_limit.value_or(0)), describe(use),
                     advice ? *advice + "; or " + more : "no smaller batch would fit; try " + more);
}

std::string explain_cudnn_limit(const Plan& plan) {
  return fmt::format(
      "a micro-batch of {} tokens is more than cuDNN's attention can index, which is {} for this "
      "model; set attention: own, or lower micro_batch_tokens or max_length",
      std::max(plan.request.limits.tokens, plan.request.limits.source_tokens),
      plan.passed_cudnn_limit.value_or(0));
}

}  // namespace

std::string explain_misfit(const Setup& setup, const Machine& machine, const Work& work,
                           const Plan& plan) {
  const std::string why = !plan.fits_device() ? explain_shortage(setup, machine, work, plan)
                          : !plan.fits_host()
                              ? explain_overrun(setup.options, plan, *plan.overrun_room())
                              : explain_cudnn_limit(plan);
  return why + advise_split(setup, machine, work, plan);
}

}  // namespace shardtune
