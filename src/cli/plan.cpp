#include <cmath>

#include "cli/commands.h"
#include "cli/plan_json.h"
#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "infer/decoding_bench.h"
#include "infer/evaluation.h"
#include "infer/sampling.h"
#include "setup/pace.h"
#include "setup/resolve.h"
#include "train/loop.h"

namespace shardtune::cli {
namespace {

// What a process loses of a GPU's memory before it allocates: its context, and a margin.
constexpr int64_t kGpuOverheadBytes = kGiB;

struct Place {
  Machine machine;
  const Card* card = nullptr;  // if its speed is known
};

// The card that is named, or this machine's, or else a Hopper GPU of unknown size.
Place place_for(const Options& options) {
  const std::string& named = options.command.gpu;
  const bool is_cpu = options.compute.device == DeviceRequest::Cpu;
  if (is_cpu && !named.empty()) refuse("gpu is {}, but device is cpu; remove one of them", named);

  Device device{.kind = is_cpu ? DeviceKind::Cpu : DeviceKind::Cuda};
  const Card* card = nullptr;
  std::optional<int64_t> bytes;
  if (!named.empty()) {
    card = &card_named(named);
    bytes = card->memory_bytes();
  } else if (!is_cpu && count_gpus().count > 0) {
    device.gpu = describe_gpu(0);
    card = card_of(device.gpu);
    bytes = device.gpu.memory_bytes;
    if (card == nullptr)
      log::info("the speed of {} is not known; gpu can name a card like it", device.gpu.name);
  } else if (!is_cpu) {
    log::info("no GPU was found, so this is planned for a Hopper GPU; gpu names a card");
    card = &card_named("h100");
  }
  device.compute_capability = device.gpu.name.empty() && card != nullptr
                                  ? card->compute_capability
                                  : device.gpu.compute_capability;

  std::optional<int64_t> limit = options.memory.memory_limit;
  if (bytes && (!limit || !named.empty()))
    limit = std::min(limit.value_or(INT64_MAX), *bytes - kGpuOverheadBytes);
  Machine machine = imagined_machine(
      options.command, target_of(device, options.compute.dtype, options.compute.attention), limit);
  machine.has_unified_memory = device.gpu.is_integrated;
  return {machine, card};
}

// Sampling needs a cache, and so does an encoder-decoder's evaluation.
Workload with_largest_decoding(Workload workload, const Setup& setup) {
  const Options& options = setup.options;
  if (setup.objective->sampled() != nullptr) {
    Setup without_rows = setup;
    without_rows.data = {};
    return with_rollouts(workload, without_rows);
  }
  constexpr int64_t kLongestDecoderPrompt = 4;  // Whisper's
  if (!options.data.has_validation() || workload.limits.source_tokens == 0) return workload;
  return with_sampling(
      workload, setup,
      {.sequences = std::min(workload.limits.segments, options.batch.eval_batch_size()),
       .prompt_length = kLongestDecoderPrompt,
       .new_tokens = setup.objective->max_new_tokens(),
       .source_length = workload.limits.longest_source});
}

// The run as `train` would plan it, on its own rows.
struct Rehearsal {
  PlannedModel planned;
  int64_t steps = 0;
  std::optional<Pace> pace;

  std::optional<double> seconds() const {
    if (!pace) return std::nullopt;
    return static_cast<double>(steps) * pace->step_seconds;
  }
};

// The rows need not be at hand where a run is planned.
Setup set_up_with_any_rows(Options options) {
  if (!options.command.world_size) options.command.world_size = options.memory.sequence_split;
  const auto ranks = static_cast<int>(options.command.world_size.value_or(1));
  std::string obstacle;
  try {
    if (options.data.has_training())
      return set_up(options, {.rows = Rows::Training, .ranks = ranks});
  } catch (const InputError& error) {
    obstacle = error.what();
  }
  Setup setup = set_up(options, {});
  resolve_batches(setup.options, ranks);
  if (!obstacle.empty()) log::warn("this plan is made without the rows: {}", obstacle);
  return setup;
}

std::optional<Rehearsal> rehearse(const Setup& setup, const Place& place) {
  if (setup.data.train.empty()) return std::nullopt;
  const data::Order order = order_of(setup.data.train, setup);
  const Steps steps{Examples::of(setup.data.train), &order,
                    total_steps(order, setup.options.batch, {})};
  Work work{.training = steps, .widen = with_rollouts, .checkpoint_copies = kCheckpointCopies};
  if (!setup.data.validation.empty()) work.widen = with_evaluation;
  Rehearsal run{plan_model(setup, place.machine, work), steps.count};
  if (place.card != nullptr) run.pace = estimate_pace(setup, steps, run.planned, *place.card);
  return run;
}

std::string describe(const Pace& pace, const Plan& plan, const Card& card) {
  std::string text;
  if (const RunTime& time = pace.micro_batch; time.gathered_bytes > 0) {
    text = fmt::format(
        "  a micro-batch gathers {}{}; at {:.0f} GB/s that adds {:.2f} s to its {:.2f} s of "
        "compute\n",
        format_bytes(time.gathered_bytes),
        time.expert_bytes > 0 ? fmt::format(" ({} of experts)", format_bytes(time.expert_bytes))
                              : "",
        link_bytes_per_s(plan, card) / 1e9, time.waiting_seconds, time.compute_seconds);
  }
  return text + fmt::format("  an estimated {:.0f} tokens/s on the {}{}\n", pace.tokens_per_s,
                            card.name, card.was_measured ? "" : ", from its published peaks");
}

Json run_time_json(const RunTime& time) {
  return {{"gathered_bytes", time.gathered_bytes},
          {"expert_bytes", time.expert_bytes},
          {"waiting_seconds", time.waiting_seconds},
          {"compute_seconds", time.compute_seconds}};
}

void print_json(const PlannedModel& planned, std::optional<Pace> pace,
                const std::optional<Rehearsal>& run) {
  if (run) pace = run->pace;
  Json json = plan_json(planned);
  json.set("estimated_tokens_per_s", pace ? Json(std::round(pace->tokens_per_s)) : Json());
  json.set("estimated_micro_batch", pace ? run_time_json(pace->micro_batch) : Json());
  json.set("estimated_seconds", run ? run->seconds() : std::nullopt);
  json.set("steps", run ? Json(run->steps) : Json());
  json.set("with_data", run ? plan_json(run->planned) : Json());
  fmt::print("{}\n", json.dump());
}

void print_rehearsal(const Rehearsal& run, const Place& place) {
  fmt::print("\nwith the training rows, in {} steps\n{}\n", run.steps, describe(run.planned));
  if (!run.pace) return;
  fmt::print("{}  so about {} in all, without loading, evaluating and saving\n",
             describe(*run.pace, run.planned.plan, *place.card),
             format_duration(run.seconds().value_or(0)));
}

void plan_decoding(const Options& options) {
  const Setup setup = set_up(options, {.use = Use::Prediction});
  const Machine machine = place_for(setup.options).machine;
  const PlannedModel planned = plan_model(setup, machine, decoding_work());
  if (options.command.json) {
    print_json(planned, {}, {});
  } else {
    fmt::print("{}\n", describe(planned));
  }
  if (!planned.plan.fits())
    log::warn("{}", explain_misfit(setup, machine, decoding_work(), planned.plan));
}

}  // namespace

int run_plan(const Options& options) {
  if (options.command.decode) {
    plan_decoding(options);
    return kExitDone;
  }
  const Setup setup = set_up_with_any_rows(options);
  const Place place = place_for(setup.options);
  const Machine& machine = place.machine;
  const Work work{
      .training = Steps(), .widen = with_largest_decoding, .checkpoint_copies = kCheckpointCopies};
  const PlannedModel planned = plan_model(setup, machine, work);
  std::optional<Pace> pace;
  if (place.card != nullptr) pace = estimate_pace(setup, {}, planned, *place.card);
  const std::optional<Rehearsal> run = rehearse(setup, place);

  if (options.command.json) {
    print_json(planned, pace, run);
  } else {
    fmt::print(
        "{}, {}, on {} {} rank(s) in {}, each {}with {} examples of {} tokens\n{}\n{}",
        setup.options.model.model_name_or_path, setup.objective->row().name(), machine.world_size,
        machine.target.kind == DeviceKind::Cuda ? "GPU" : "CPU", name_of(machine.target.dtype),
        options.memory.sequence_split > 1 ? "team " : "",
        ceil_div(setup.options.batch.global_batch_size.value_or(1), planned.plan.request.teams()),
        work_of(setup.objective->largest()), describe(planned),
        pace ? describe(*pace, planned.plan, *place.card) : "");
    if (run) print_rehearsal(*run, place);
  }
  if (planned.plan.fits()) return kExitDone;
  if (run && run->planned.plan.fits()) {
    log::warn("these rows fit, but examples as long as the options allow would not");
  } else {
    log::warn("{}", explain_misfit(setup, machine, work, planned.plan));
  }
  return kExitDone;
}

}  // namespace shardtune::cli
