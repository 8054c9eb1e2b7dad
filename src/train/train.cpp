#include "train/train.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "data/read_meter.h"
#include "infer/evaluation.h"
#include "models/adapter/parameters.h"
#include "objectives/summary.h"
#include "runtime/job/shield.h"
#include "train/end_tokens.h"
#include "train/loop.h"
#include "train/schedule.h"

namespace shardtune {
namespace {

void warn_of_lost_warmup(const Options& options) {
  if (options.optimizer.lr_scheduler_type == Schedule::Constant &&
      (options.optimizer.warmup_steps > 0 || options.optimizer.warmup_ratio > 0)) {
    log::warn("lr_scheduler_type: constant has no warm-up; constant_with_warmup has");
  }
}

void warn_of_endless_warmup(const OptimizerSettings& settings, int64_t steps) {
  if (steps == 0 || warmup_steps_of(settings, steps) < steps) return;
  log::warn(
      "the warm-up lasts all {} step(s), so the learning rate reaches only {:.3g}, not {:.3g}",
      steps, learning_rate_at(settings, steps - 1, steps), settings.learning_rate);
}

// The steps of the order that the plan must hold, from its first.
int64_t steps_to_plan(const data::Order& order, const BatchSettings& batch,
                      const RunFolder& folder) {
  const RunState state = folder.start() != nullptr ? run_state_of(*folder.start()) : RunState();
  return order.step_at(state.position) + total_steps(order, batch, state) - state.step;
}

void summarize(const Runner& runner, const data::Order& order, int64_t steps) {
  const Options& options = runner.setup().options;
  const std::vector<Weight>& weights = runner.engine().weights();
  int64_t all = 0;
  for (const Weight& weight : weights) all += weight.of_reference ? 0 : weight.elements();
  const int64_t trainable = count_trainable(weights);
  log::info("{} trainable parameters, {:.2f}% of {}", trainable,
            100.0 * static_cast<double>(trainable) / static_cast<double>(all), all);
  log::info("{} steps, {} to an epoch, of {} {} each, on {} rank(s)", steps,
            order.steps_per_epoch(), options.batch.global_batch_size.value_or(0),
            options.data.packing                      ? "packs"
            : runner.objective().sampled() != nullptr ? "completions"
                                                      : "examples",
            runner.world().size());
}

Outcome conclude(const RunState& state, const Setup& setup, RunFolder* folder, Job& job) {
  const Options& options = setup.options;
  const int64_t step = state.best_step != kNoStep ? state.best_step : state.step;
  if (state.skipped_steps > 0)
    log::warn("{} of {} steps were skipped", state.skipped_steps, state.step);
  if (state.best_step != kNoStep) {
    log::info("the best {} was {:.4f}, at step {}", options.run.metric_for_best_model,
              state.best_metric, step);
  } else if (options.run.load_best_model_at_end) {
    log::warn("no evaluation had a finite {}, so the last step is used",
              options.run.metric_for_best_model);
  }
  const Path adapter =
      job.on_root([&] { return folder->publish(step, setup.model.facts()).string(); });
  log::info("wrote the adapter of step {} to {}", step, adapter.string());
  return {.finished = true, .steps = state.step, .adapter = adapter};
}

}  // namespace

Outcome train(const Options& options, Job& job, const std::function<void(const Metrics&)>& on_row) {
  const World& world = job.world();
  warn_if_mpirun_is_exposed();
  warn_of_lost_warmup(options);
  job.claim_output(options.run.output_dir);

  std::unique_ptr<RunFolder> folder;
  const Carried carried = job.on_root([&] {
    folder = std::make_unique<RunFolder>(options);
    return folder->carried(options);
  });
  const Setup setup = set_up(
      options, {.rows = Rows::Training, .weights = true, .ranks = world.size(), .run = carried},
      &job);
  const data::Order order = job.on_root([&] { return order_of(setup.data.train, setup); });
  const int64_t steps = job.on_root([&] {
    folder->check_same_run(setup);
    for (const std::string& line : summary_lines(setup.data, setup.objective->row()))
      log::info("{}", line);
    return steps_to_plan(order, setup.options.batch, *folder);
  });

  Work work{.training = Steps{Examples::of(setup.data.train), &order, steps},
            .widen = with_rollouts};
  // The checkpoint that a run resumes from holds the room of one copy until then.
  work.checkpoint_copies =
      kCheckpointCopies - job.on_root([&] { return folder->start() != nullptr ? 1 : 0; });
  if (setup.options.run.eval_strategy != Strategy::Never || setup.options.run.eval_on_start)
    work.widen = with_evaluation;
  Runner runner(job, setup, work);
  if (world.is_root()) warn_of_untrained_end_tokens(setup, runner.built());

  Loop loop(runner, order, folder.get(), on_row);
  const int64_t last_step = total_steps(order, setup.options.batch, loop.state());
  summarize(runner, order, last_step);
  warn_of_endless_warmup(setup.options.optimizer, last_step);
  if (folder && !folder->start_file().empty())
    log::info("resuming after step {}, from {}", loop.state().step, folder->start_file().string());
  log::debug("read {} bytes of data before the first step", data::bytes_read.load());
  if (loop.run()) return conclude(loop.state(), setup, folder.get(), job);
  if (folder) folder->end_tracking(trackers::Ending::Stopped);
  log::info("stopped after step {}, which is saved; the same command continues the run",
            loop.state().step);
  return {.steps = loop.state().step};
}

}  // namespace shardtune
