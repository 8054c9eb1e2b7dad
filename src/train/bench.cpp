#include "train/bench.h"

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>

#include "core/error.h"
#include "core/median.h"
#include "core/random.h"
#include "core/text.h"
#include "infer/evaluation.h"
#include "train/loop.h"

namespace shardtune {
namespace {

constexpr int64_t kWarmUpSteps = 3;
constexpr double kLongStepSeconds = 10;  // One such step is warm-up enough.
constexpr int64_t kUsualSteps = 8;
constexpr int64_t kMostRandomTokens = 4 * kMiB;  // Longer runs see examples again.

double seconds_since_process_start() {
  constexpr size_t kStartTimeField = 19;  // of /proc/self/stat, counted from after the name
  std::string stat;
  std::getline(std::ifstream("/proc/self/stat"), stat);
  const double ticks = std::stod(split_words(stat.substr(stat.rfind(')') + 1)).at(kStartTimeField));
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec) -
         ticks / static_cast<double>(sysconf(_SC_CLK_TCK));
}

data::Dataset random_dataset(const Setup& setup, int64_t steps) {
  const Options& options = setup.options;
  const Bucket sizes = setup.objective->largest();
  const int64_t batch = options.batch.global_batch_size.value_or(1);
  std::vector<data::Example> examples(
      batch * std::clamp<int64_t>(kMostRandomTokens / (batch * sizes.tokens), 1, steps));
  for (size_t i = 0; i < examples.size(); ++i)
    examples[i] = setup.objective->synthesize(random_bits(options.batch.seed, i),
                                              options.command.prompt_length);
  return {*setup.objective, examples};
}

GlobalBatch batch_of(Feed& feed, int64_t step) {
  return feed.batch(step, Coverage::Gradient, [] { return false; }).value();
}

std::vector<StepResult> run_steps(Stepper& stepper, Feed& feed, double learning_rate, int64_t first,
                                  int64_t count) {
  std::vector<StepResult> results;
  const auto keep = [&](std::optional<StepResult> result) {
    if (result) feed.digest(results.emplace_back(*std::move(result)));
  };
  for (int64_t step = first; step < first + count; ++step) {
    keep(stepper.run(batch_of(feed, step), step + 1, learning_rate));
    if (feed.needs_results()) keep(stepper.finish());
  }
  keep(stepper.finish());
  return results;
}

void summarize(std::span<const StepResult> timed, bool simulated, Benchmark& result) {
  std::vector<double> speeds;
  std::vector<double> times;
  double sampling_seconds = 0;
  double all_tokens = 0;
  double all_seconds = 0;
  for (const StepResult& step : timed) {
    const auto tokens = static_cast<double>(simulated ? step.own_tokens : step.tokens);
    speeds.push_back(tokens / step.seconds);
    times.push_back(step.seconds);
    sampling_seconds += step.sampling_seconds;
    all_tokens += tokens;
    all_seconds += step.seconds;
    result.skipped_steps += step.state.skipped != 0 ? 1 : 0;
  }
  result.tokens_per_s = median(speeds);
  result.mean_tokens_per_s = all_tokens / all_seconds;
  result.step_seconds = median(times);
  if (sampling_seconds > 0)
    result.sampling_seconds = result.step_seconds * sampling_seconds / all_seconds;
  result.loss = timed.back().loss();
  result.grad_norm = timed.back().state.grad_norm;
}

int ranks_to_time(const Options& options, const World& world) {
  if (options.command.simulated_link_gbps && (!options.command.world_size || world.size() > 1)) {
    refuse("simulated_link_gbps needs world_size, and a single process to play one of those ranks");
  }
  if (!options.command.simulated_link_gbps &&
      options.command.world_size.value_or(world.size()) != world.size()) {
    refuse(
        "world_size is {0}, but {1} rank(s) are running: use mpirun -np {0}, or set "
        "simulated_link_gbps",
        *options.command.world_size, world.size());
  }
  return static_cast<int>(options.command.world_size.value_or(world.size()));
}

}  // namespace

Benchmark bench(const Options& options, Job& job) {
  const int ranks = ranks_to_time(options, job.world());
  const bool has_data = options.data.has_training();
  Benchmark result{.steps = options.batch.max_steps.value_or(kUsualSteps)};
  const int64_t steps = kWarmUpSteps + result.steps;

  const Setup setup = set_up(
      options, {.rows = has_data ? Rows::Training : Rows::None, .weights = true, .ranks = ranks},
      &job);
  const data::Dataset dataset = has_data ? setup.data.train : random_dataset(setup, steps);
  const Examples examples = Examples::of(dataset);
  const data::Order order = order_of(dataset, setup);
  Runner runner(
      job, setup,
      {.training = has_data ? Steps{examples, &order, steps} : Steps(), .widen = with_rollouts});

  const std::unique_ptr<Rollouts> rollouts = rollouts_for(runner);
  const std::unique_ptr<Feed> feed = make_feed(setup, dataset, order, rollouts.get());
  Stepper stepper(runner);
  const double rate = setup.options.optimizer.learning_rate;
  job.enter("training");
  const double first_seconds = run_steps(stepper, *feed, rate, 0, 1).front().seconds;
  result.first_step_seconds = seconds_since_process_start();
  const bool is_warm = job.world().min(first_seconds > kLongStepSeconds ? 1 : 0) == 1;
  const std::vector<StepResult> results =
      run_steps(stepper, *feed, rate, 1, is_warm ? result.steps : steps - 1);
  summarize(std::span(results).last(result.steps), options.command.simulated_link_gbps.has_value(),
            result);

  result.device = runner.backend().description();
  result.dtype = name_of(setup.target.dtype);
  result.planned = {runner.built(), runner.engine().plan(), runner.cut()};
  result.peak_memory_bytes = job.world().max(runner.backend().peak_bytes());
  result.stand_in_bytes = runner.engine().counters().stand_in_bytes;
  result.captured_graphs = runner.engine().counters().captured_graphs;
  if (options.command.profile) {
    const GlobalBatch batch = feed->batch(0, Coverage::Whole, [] { return false; }).value();
    if (batch.items.empty()) refuse("profile: no example of the first step is trained on");
    const Round round = deal_step(runner, batch.examples, batch.items).front();
    const Constants constants = survey(runner, batch.examples.subset(batch.items.front()));
    result.kernel_seconds = runner.engine().profile(
        programs::kTrain, training_batch(runner, batch.examples, round, constants, 1));
  }
  return result;
}

}  // namespace shardtune
