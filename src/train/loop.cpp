#include "train/loop.h"

#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "core/log.h"
#include "infer/evaluation.h"
#include "parallel/wait_meter.h"
#include "train/schedule.h"

namespace shardtune {
namespace {

// One batch may be at fault itself, so the last weights get this many to prove themselves on.
constexpr int64_t kLastBatchesTried = 3;
constexpr int64_t kRecentSteps = 20;

double ratio(double a, int64_t b) { return a / static_cast<double>(b); }

int64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * kKiB;
}

}  // namespace

data::Order order_of(const data::Dataset& dataset, const Setup& setup) {
  const Options& options = setup.options;
  const SampledObjective* sampled = setup.objective->sampled();
  return {dataset,
          {.global_batch_size = options.batch.global_batch_size.value_or(1) /
                                (sampled != nullptr ? sampled->samples_per_prompt() : 1),
           .shuffle = options.data.shuffle,
           .seed = static_cast<uint64_t>(options.batch.seed),
           .pack_tokens = options.data.packing ? options.data.max_length : 0,
           .weights = data::read_weights(options.data),
           .repeats = sampled != nullptr ? sampled->steps_per_rollout() : 1}};
}

int64_t total_steps(const data::Order& order, const BatchSettings& batch, const RunState& state) {
  const auto in_epochs = static_cast<int64_t>(
      std::ceil(batch.num_train_epochs * static_cast<double>(order.steps_per_epoch())));
  return std::max(state.step,
                  batch.max_steps.value_or(state.step + in_epochs - order.step_at(state.position)));
}

Loop::Loop(Runner& runner, const data::Order& order, RunFolder* folder, RowObserver observer)
    : runner_(runner),
      job_(runner.job()),
      options_(runner.setup().options),
      order_(order),
      folder_(folder),
      observer_(std::move(observer)),
      rollouts_(rollouts_for(runner)),
      feed_(make_feed(runner.setup(), runner.setup().data.train, order, rollouts_.get())),
      stepper_(runner),
      snapshot_(runner, stepper_.optimizer()),
      state_(restore()),
      total_steps_(total_steps(order, options_.batch, state_)),
      first_index_(order.step_at(state_.position) - state_.step),
      display_(total_steps_, folder != nullptr, runner.objective().row().headline),
      peak_bytes_(runner.backend().peak_bytes()) {
  feed_->resume(first_index_ + state_.step, state_.feed);
}

// A write that is under way reads the snapshot, and is worth finishing even after a failure.
Loop::~Loop() {
  try {
    if (folder_ != nullptr) folder_->check_writes(true);
  } catch (const std::exception& error) {
    log::write(log::Level::Error, error.what());
  }
}

RunState Loop::restore() {
  const bool resumes = job_.on_root([&] { return folder_->start() != nullptr; });
  is_saved_ = job_.on_root([&] { return folder_->holds_start(); });
  if (resumes) snapshot_.take();
  RunState state = job_.on_root([&] {
    if (resumes) snapshot_.read_from(*folder_->start(), folder_->start_file());
    return folder_->open(runner_);
  });
  if (resumes) snapshot_.put_back();
  return state;
}

bool Loop::run() {
  // A start from another folder is saved here at once, so that a restart finds it.
  if (state_.step > 0) save();
  bool goes_on = false;
  std::optional<std::string> failure;  // It waits until what has been trained is saved.
  try {
    goes_on = take_steps();
  } catch (const RewardError& error) {
    if (!error.is_stop) failure = error.what();
  }
  record(stepper_.finish());
  display_.hide_bar();
  if (goes_on && state_.skipped_steps == state_.step) {
    fail("every step was skipped, so nothing was trained: {}",
         explain(Condition::NotFinite, runner_.backend().target().dtype));
  }
  save();
  if (goes_on) {
    check_last_weights();
  } else if (folder_ != nullptr && state_.health.is_sound()) {
    folder_->vouch_for(state_.step);
  }
  job_.enter("saving");
  job_.on_root([&] { folder_->check_writes(true); });
  if (failure)
    fail("{}\nstep {} is saved; the same command continues the run", *failure, state_.step);
  return goes_on;
}

bool Loop::take_steps() {
  if (!conclude_step()) return false;
  while (state_.step < total_steps_) {
    if (job_.should_stop() || !take_step() || !conclude_step()) return false;
  }
  return true;
}

// A step at a rate of 0 disturbs only the optimizer's state, and that is saved.
StepResult Loop::try_batch(int64_t index, int64_t step) {
  stepper_.run(feed_->batch(index, Coverage::Whole, [] { return false; }).value(), step, 0);
  return stepper_.finish().value_or(StepResult());
}

// No step has run on what the last one made.
void Loop::check_last_weights() {
  job_.enter("checking the result");
  Condition best = Condition::NotFinite;
  double loss = 0;
  const int64_t next = first_index_ + state_.step;
  for (int64_t back = 1; back <= std::min(kLastBatchesTried, next) && best != Condition::Sound;
       ++back) {
    const StepResult result = try_batch(next - back, state_.step);
    best = std::min(best, state_.health.condition_of(result));
    if (std::isfinite(result.loss())) loss = result.loss();
  }

  std::string cause = explain(best, runner_.backend().target().dtype);
  if (best == Condition::Worse) {
    cause = fmt::format(
        "the loss has risen from {:.4g} to {:.4g}, so the run may have diverged; "
        "try a lower learning_rate",
        state_.health.first_loss, loss);
    // The last batches may just be harder than the first, so that one decides, with its own masks.
    if (!state_.health.proves_worse(try_batch(0, 1))) {
      log::warn("{}", cause);
      best = Condition::Sound;
    }
  }
  if (best == Condition::Sound) {
    if (folder_ != nullptr) folder_->vouch_for(state_.step);
    return;
  }
  if (state_.best_step == kNoStep || state_.best_step == state_.step) {
    fail("no adapter is written, since the weights of the last step are broken: {}", cause);
  }
  log::warn("the weights of the last step are broken: {}", cause);
}

bool Loop::is_logged(int64_t step) const {
  return step % options_.run.logging_steps == 0 || step == total_steps_;
}

bool Loop::take_step() {
  job_.enter("training");
  const int64_t index = first_index_ + state_.step;
  const double waited = wait_meter::read().seconds;
  std::optional<GlobalBatch> batch =
      feed_->batch(index, is_logged(state_.step + 1) ? Coverage::Whole : Coverage::Gradient,
                   [&] { return job_.should_stop(); });
  if (!batch) return false;
  batch->sampling_stall_seconds =
      std::min(wait_meter::read().seconds - waited, batch->sampling_seconds);
  const double rate = learning_rate_at(options_.optimizer, state_.step, total_steps_);
  state_.step += 1;
  state_.position = order_.position_at(index + 1);
  is_saved_ = false;
  record(stepper_.run(*batch, state_.step, rate));
  if (feed_->needs_results() || !runs_ahead_) record(stepper_.finish());
  if (const std::optional<std::string> warning = feed_->take_warning(state_.step == total_steps_)) {
    display_.hide_bar();
    log::warn("{}", *warning);
  }
  if (folder_ != nullptr) folder_->check_writes(false);
  return true;
}

void Loop::record(std::optional<StepResult> result) {
  if (!result) return;
  feed_->digest(*result);
  if (result->state.skipped != 0) {
    note_skipped(*result);
  } else {
    window_.grad_norm = result->state.grad_norm;
  }
  state_.health.record(*result, runner_.backend().target().dtype);
  if (folder_ != nullptr && state_.health.is_sound()) folder_->vouch_for(result->step - 1);
  std::optional<double> loss;
  if (std::isfinite(result->state.loss_sum)) {
    loss = result->loss();
    state_.loss_sum += result->state.loss_sum;
    state_.terms += result->terms;
    state_.tally.merge(result->tally);
  }
  window_.tokens += result->tokens;
  window_.seconds += result->seconds;
  compare_times(*result);
  show_progress(*result);
  if (is_logged(result->step)) log_window(*result);
  job_.report({.step = result->step,
               .total_steps = total_steps_,
               .loss = loss,
               .seconds_left = display_.seconds_left(),
               .times = recent_times_,
               .tokens_per_s = static_cast<double>(result->own_tokens) / result->seconds,
               .peak_memory_bytes = peak_bytes_});
}

// On GPUs the next step is running meanwhile, so the exchange costs nothing.
void Loop::compare_times(const StepResult& result) {
  const RankTimes times = split_times(
      runner_.world().all_gather(OwnTime{result.seconds, result.stall_seconds, result.own_tokens}));
  // Queueing a step ahead hides the host's work, but makes a stop wait for two steps.
  constexpr double kLongestStepToQueueAhead = 2;
  runs_ahead_ = times.front().seconds() < kLongestStepToQueueAhead;
  blend(window_.times, times, ratio(1, ++window_.steps));
  // The first step also pays for start-up, so the second replaces it.
  blend(recent_times_, times, ratio(1, std::clamp<int64_t>(steps_timed_++, 1, kRecentSteps)));
}

void Loop::show_progress(const StepResult& result) {
  const Objective& objective = runner_.objective();
  const double headline =
      objective.row().headline == "loss"
          ? result.loss()
          : find_metric(objective.metrics(result.tally), objective.row().headline).value_or(NAN);
  display_.step_done(result.step, headline, result.tokens, result.seconds);
}

void Loop::note_skipped(const StepResult& result) {
  state_.skipped_steps += 1;
  display_.hide_bar();
  if (is_search_for_scale(result)) {
    log::info("step {} overflowed and was skipped; the loss scale is now {}", result.step,
              result.state.loss_scale);
  } else {
    log::warn("step {} was skipped: its {} is not finite", result.step,
              std::isfinite(result.state.loss_sum) ? "gradient" : "loss");
  }
}

void Loop::log_window(const StepResult& result) {
  peak_bytes_ = runner_.backend().peak_bytes();
  Metrics row = {
      {"step", result.step},
      {"epoch", ratio(static_cast<double>(first_index_ + result.step), order_.steps_per_epoch())},
      {"loss", ratio(state_.loss_sum, state_.terms)},
      {"grad_norm", window_.grad_norm.value_or(NAN)},
      {"learning_rate", result.learning_rate},
      {"tokens_per_s", static_cast<double>(window_.tokens) / window_.seconds},
      {"computed_tokens", result.computed_tokens},
      {"peak_memory_bytes", runner_.world().max(peak_bytes_)},
      {"peak_host_memory_bytes", runner_.world().max(peak_resident_bytes())}};
  if (options_.compute.dtype == DType::F16) row.emplace_back("loss_scale", result.state.loss_scale);
  if (!state_.tally.figures.empty()) {
    const Metrics further = runner_.objective().metrics(state_.tally);
    row.insert(row.end(), further.begin() + 1, further.end());  // The loss is there already.
  }
  if (folder_ != nullptr) folder_->log_completions(feed_->completions(result.step));
  emit(row, window_.times);
  window_ = {};
  state_.loss_sum = 0;
  state_.terms = 0;
  state_.tally = {};
}

void Loop::emit(const Metrics& row, const RankTimes& times) {
  if (folder_ == nullptr) return;
  folder_->log(row, times);
  Metrics shown = row;
  std::erase_if(shown,
                [&](const auto& metric) { return runner_.objective().is_detail(metric.first); });
  display_.show(shown);
  if (observer_) observer_(row);
}

bool Loop::is_due(Strategy strategy, int64_t interval, int64_t per_epoch) const {
  if (state_.step == 0 || strategy == Strategy::Never) return false;
  if (strategy == Strategy::Steps) return state_.step % interval == 0;
  if (state_.position.examples == 0) return true;
  // Whether this step has ended one of the epoch's equal parts.
  const int64_t steps = order_.steps_per_epoch();
  const int64_t done = order_.step_at(state_.position) % steps;
  return done > 0 && done * per_epoch / steps > (done - 1) * per_epoch / steps;
}

bool Loop::evaluation_is_due() const {
  if (state_.evaluated_step == state_.step) return false;
  if (state_.step == 0) return options_.run.eval_on_start;
  return (state_.step == total_steps_ && options_.run.eval_strategy != Strategy::Never) ||
         is_due(options_.run.eval_strategy, options_.run.eval_steps.value_or(1),
                options_.run.evals_per_epoch);
}

// Evaluation comes first, so that a checkpoint knows whether its step is the best.
bool Loop::conclude_step() {
  if (evaluation_is_due() && !evaluate_now()) return false;
  end_if_out_of_patience();
  const bool is_best = state_.best_step == state_.step;
  // run() saves the last step, once it knows that there is something to save.
  if (state_.step < total_steps_ &&
      (is_best ||
       is_due(options_.run.save_strategy, options_.run.save_steps, options_.run.saves_per_epoch)))
    save();
  return true;
}

bool Loop::evaluate_now() {
  record(stepper_.finish());
  std::optional<Evaluation> evaluation =
      evaluate(runner_, rollouts_.get(), [&] { return job_.should_stop(); });
  if (!evaluation) return false;
  if (folder_ != nullptr) folder_->log_classes(state_.step, evaluation->by_class);
  Metrics& row = evaluation->metrics;
  row.insert(row.begin(), {{"step", state_.step},
                           {"epoch", ratio(static_cast<double>(first_index_ + state_.step),
                                           order_.steps_per_epoch())}});
  emit(row);
  state_.evaluated_step = state_.step;
  is_saved_ = false;
  if (state_.step > 0) judge(find_metric(row, options_.run.metric_for_best_model).value_or(NAN));
  return true;
}

void Loop::judge(double metric) {
  // Anything finite beats NaN.
  const auto beats = [&](double other) {
    return std::isfinite(metric) &&
           !(options_.run.greater_is_better == true ? metric <= other : metric >= other);
  };
  if (options_.run.load_best_model_at_end &&
      beats(state_.best_step == kNoStep ? NAN : state_.best_metric)) {
    state_.best_step = state_.step;
    state_.best_metric = metric;
  }
  state_.progress.evaluations_since += 1;
  if (beats(state_.progress.best_metric)) state_.progress = {metric, 0};
}

void Loop::end_if_out_of_patience() {
  const std::optional<int64_t> patience = options_.run.early_stopping_patience;
  if (!patience || state_.progress.evaluations_since < *patience || state_.step == total_steps_)
    return;
  display_.hide_bar();
  log::info("stopping early, after step {} of {}: {} has not improved in {} evaluation(s)",
            state_.step, total_steps_, options_.run.metric_for_best_model,
            state_.progress.evaluations_since);
  total_steps_ = state_.step;
  job_.report({.step = state_.step, .total_steps = total_steps_, .peak_memory_bytes = peak_bytes_});
}

void Loop::save() {
  if (std::exchange(is_saved_, true)) return;
  record(stepper_.finish());
  job_.enter("saving");
  const auto began = std::chrono::steady_clock::now();
  job_.on_root([&] { folder_->check_writes(true); });  // A write reads the snapshot.
  snapshot_.take();
  job_.on_root([&] {
    state_.feed = feed_->state_before(first_index_ + state_.step);
    folder_->save(snapshot_, state_);
    log::debug("saving step {} held training up for {:.3f} s", state_.step,
               std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
  });
}

}  // namespace shardtune
