#include "train/train.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "data/summary.h"
#include "infer/evaluation.h"
#include "models/adapter/parameters.h"
#include "options/parse.h"
#include "setup/batches.h"
#include "train/end_tokens.h"
#include "train/loop.h"

namespace shardtune {
namespace {

void resolve_evaluation(Options& options) {
  if (options.validation_file.empty() && !options.validation_split) {
    const bool scheduled = options.given.contains("eval_strategy") && options.eval_strategy != "no";
    if (scheduled || options.eval_on_start || options.load_best_model_at_end) {
      refuse("{} needs validation data: set validation_file or validation_split",
             scheduled               ? "eval_strategy: " + options.eval_strategy
             : options.eval_on_start ? "eval_on_start"
                                     : "load_best_model_at_end");
    }
    options.eval_strategy = "no";
  } else if (options.eval_strategy == "no") {
    if (options.load_best_model_at_end)
      refuse("load_best_model_at_end needs evaluations: set eval_strategy to steps or epoch");
    if (!options.eval_on_start)
      log::warn("eval_strategy is no, so the validation data goes unused");
  }
  if (options.eval_strategy == "steps")
    options.eval_steps = options.eval_steps.value_or(options.logging_steps);
  if (options.eval_strategy == "epoch" && options.eval_steps)
    log::warn("eval_steps has no effect, since eval_strategy is epoch");
  options.greater_is_better =
      options.greater_is_better.value_or(is_score(options.metric_for_best_model));
}

void check_options(const Options& options) {
  if (options.train_file.empty()) refuse("train_file is not set: give a file, folder or glob");
  if (options.world_size || options.simulated_link_gbps) {
    refuse(
        "world_size and simulated_link_gbps are for plan and bench; to train on N ranks, use "
        "mpirun -np N");
  }
  if (options.lr_scheduler_type == "constant" &&
      (options.warmup_steps > 0 || options.warmup_ratio > 0)) {
    log::warn("lr_scheduler_type: constant has no warm-up; constant_with_warmup has");
  }
}

void check_best_metric(const Setup& setup) {
  const std::vector<std::string> names = metric_names(setup);
  if (std::ranges::count(names, setup.options.metric_for_best_model) == 0) {
    refuse("metric_for_best_model: {} is not measured in this task, which has {}",
           setup.options.metric_for_best_model, join(names));
  }
}

// Rank 0 alone has read the checkpoint, so it tells the others what that fixed.
void share_carried_options(Options& options, const RunFolder* folder, Job& job) {
  const Options carried = options_from_yaml(job.on_root([&] {
    folder->carry_over(options);
    return options_to_yaml(options);
  }),
                                            "rank 0's options");
  options.model_revision = carried.model_revision;
  options.template_date = carried.template_date;
  options.global_batch_size = carried.global_batch_size;
}

void resolve_batches(Options& options, int world_size) {
  const int64_t global = global_batch_size_of(options, world_size);
  const int64_t rounds = ceil_div(global, options.per_device_train_batch_size * world_size);
  if (options.given.contains("gradient_accumulation_steps") &&
      rounds != options.gradient_accumulation_steps) {
    log::info("gradient_accumulation_steps is {}, to keep a global batch of {}", rounds, global);
  }
  options.global_batch_size = global;
  options.gradient_accumulation_steps = rounds;
}

// The steps of the course that the plan must hold, from its first.
int64_t steps_to_plan(const Course& course, const RunFolder* folder, const World& world) {
  const RunState state =
      folder != nullptr && folder->start() != nullptr ? run_state_of(*folder->start()) : RunState();
  const int64_t steps = course.index_of(state.position) + course.total_steps(state) - state.step;
  return world.max(folder != nullptr ? steps : 0);
}

void summarize(const Runner& runner, const Course& course, const RunState& state) {
  const Options& options = runner.setup().options;
  const std::vector<Weight>& weights = runner.engine().weights();
  int64_t all = 0;
  for (const Weight& weight : weights) all += weight.elements();
  const int64_t trainable = count_trainable(weights);
  log::info("{} trainable parameters, {:.2f}% of {}", trainable,
            100.0 * static_cast<double>(trainable) / static_cast<double>(all), all);
  log::info("{} steps, {} to an epoch, of {} {} each: {} rank(s) x {} micro-batch(es) of up to {}",
            course.total_steps(state), course.order.steps_per_epoch(),
            options.global_batch_size.value_or(0), options.packing ? "packs" : "examples",
            runner.world().size(), options.gradient_accumulation_steps,
            options.per_device_train_batch_size);
}

Outcome conclude(const RunState& state, const Options& options, RunFolder* folder, Job& job) {
  const int64_t step = state.best_step != kNoStep ? state.best_step : state.step;
  if (state.skipped_steps > 0)
    log::warn("{} of {} steps were skipped", state.skipped_steps, state.step);
  if (state.best_step != kNoStep) {
    log::info("the best {} was {:.4f}, at step {}", options.metric_for_best_model,
              state.best_metric, step);
  } else if (options.load_best_model_at_end) {
    log::warn("no evaluation had a finite {}, so the last step is used",
              options.metric_for_best_model);
  }
  const Path adapter = job.on_root([&] { return folder->publish(step).string(); });
  log::info("wrote the adapter of step {} to {}", step, adapter.string());
  return {.finished = true, .steps = state.step, .adapter = adapter};
}

}  // namespace

int64_t global_batch_size_of(const Options& options, int world_size) {
  const double product = static_cast<double>(options.per_device_train_batch_size *
                                             options.gradient_accumulation_steps) *
                         world_size;
  if (!options.global_batch_size && product > std::numeric_limits<int32_t>::max()) {
    refuse(
        "per_device_train_batch_size x gradient_accumulation_steps x ranks is {}, which is too "
        "large",
        product);
  }
  return options.global_batch_size.value_or(std::llround(product));
}

Outcome train(Options options, Job& job, const std::function<void(const Metrics&)>& on_row) {
  const World& world = job.world();
  job.require_same("options", options_to_yaml(options));
  check_options(options);
  resolve_evaluation(options);
  job.claim_output(options.output_dir);
  std::unique_ptr<RunFolder> folder;
  job.on_root([&] {
    folder = std::make_unique<RunFolder>(options);
    return std::string();
  });
  share_carried_options(options, folder.get(), job);
  resolve_batches(options, world.size());

  Setup setup = open_model(std::move(options), {.tokenizer = true, .weights = true}, job);
  const data::TrainingData data = load_training_data(setup, &job);
  check_best_metric(setup);
  job.on_root([&] {
    folder->check_same_run(setup, data);
    for (const std::string& line : data::summary_lines(data)) log::info("{}", line);
    return std::string();
  });

  const Course course(data.train, setup.options);
  const int64_t steps = steps_to_plan(course, folder.get(), world);
  const bool evaluates = setup.options.eval_strategy != "no" || setup.options.eval_on_start;
  Runner runner(job, setup, [&](const Options& tried) {
    const Workload workload{.limits = limits_for(data.train, course.order, steps, world.size(),
                                                 tried.per_device_train_batch_size)};
    return evaluates ? with_evaluation(workload, setup, tried, data.validation) : workload;
  });
  if (world.is_root()) warn_of_untrained_end_tokens(setup, runner.built(), data.train.findings());

  Loop loop(runner, data, course, folder.get(), on_row);
  summarize(runner, course, loop.state());
  if (folder && !folder->start_file().empty())
    log::info("resuming after step {}, from {}", loop.state().step, folder->start_file().string());
  if (loop.run()) return conclude(loop.state(), setup.options, folder.get(), job);
  log::info("stopped after step {}, which is saved; the same command continues the run",
            loop.state().step);
  return {.steps = loop.state().step};
}

}  // namespace shardtune
