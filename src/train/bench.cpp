#include "train/bench.h"

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>

#include "core/error.h"
#include "core/random.h"
#include "core/text.h"
#include "options/parse.h"
#include "setup/batches.h"
#include "train/loop.h"
#include "train/train.h"

namespace shardtune {
namespace {

constexpr int64_t kWarmUpSteps = 3;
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

std::vector<int32_t> random_ids(uint64_t key, int64_t count, int64_t bound) {
  std::vector<int32_t> ids(count);
  for (int64_t i = 0; i < count; ++i) ids[i] = static_cast<int32_t>(random_bits(key, i) % bound);
  return ids;
}

data::Dataset random_dataset(const Setup& setup, int64_t steps) {
  const Options& options = setup.options;
  const Bucket sizes = largest_batch(setup, options, 1);
  const int64_t vocabulary = setup.model.facts().vocabulary;
  const int64_t batch = options.global_batch_size.value_or(1);
  data::Settings settings = data_settings(setup);
  if (is_classification(setup.task)) settings.num_labels = options.num_labels.value_or(2);

  std::vector<data::Example> examples(
      batch * std::clamp<int64_t>(kMostRandomTokens / (batch * sizes.tokens), 1, steps));
  for (size_t i = 0; i < examples.size(); ++i) {
    const uint64_t key = random_bits(options.seed, i);
    data::Example& example = examples[i];
    example.ids = random_ids(random_bits(key, 0), sizes.tokens, vocabulary);
    example.labels = random_ids(random_bits(key, 1), sizes.labels,
                                is_classification(setup.task) ? settings.num_labels : vocabulary);
    if (setup.task == Task::Seq2Seq)
      example.source = random_ids(random_bits(key, 2), sizes.source_tokens, vocabulary);
    example.target = random_uniform(key, 3);
  }
  return {settings, examples};
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

std::vector<StepResult> run_steps(Stepper& stepper, const data::Dataset& dataset,
                                  const Course& course, int64_t first, int64_t count) {
  std::vector<StepResult> results;
  for (int64_t step = first; step <= first + count; ++step) {
    const std::optional<StepResult> result =
        step == first + count ? stepper.finish()
                              : stepper.run(dataset, course.order.items_of_step(step), step + 1,
                                            course.options.learning_rate);
    if (result) results.push_back(*result);
  }
  return results;
}

void summarize(std::span<const StepResult> timed, bool simulated, Benchmark& result) {
  std::vector<double> speeds;
  std::vector<double> times;
  double all_tokens = 0;
  double all_seconds = 0;
  for (const StepResult& step : timed) {
    const auto tokens = static_cast<double>(simulated ? step.own_tokens : step.tokens);
    speeds.push_back(tokens / step.seconds);
    times.push_back(step.seconds);
    all_tokens += tokens;
    all_seconds += step.seconds;
    result.skipped_steps += step.state.skipped != 0 ? 1 : 0;
  }
  result.tokens_per_s = median(speeds);
  result.mean_tokens_per_s = all_tokens / all_seconds;
  result.step_seconds = median(times);
  result.loss = timed.back().loss();
  result.grad_norm = timed.back().state.grad_norm;
}

int ranks_to_time(const Options& options, const World& world) {
  if (options.simulated_link_gbps && (!options.world_size || world.size() > 1)) {
    refuse("simulated_link_gbps needs world_size, and a single process to play one of those ranks");
  }
  if (!options.simulated_link_gbps && options.world_size.value_or(world.size()) != world.size()) {
    refuse(
        "world_size is {0}, but {1} rank(s) are running: use mpirun -np {0}, or set "
        "simulated_link_gbps",
        *options.world_size, world.size());
  }
  return static_cast<int>(options.world_size.value_or(world.size()));
}

}  // namespace

Benchmark bench(const Options& options, Job& job) {
  job.require_same("options", options_to_yaml(options));
  const int ranks = ranks_to_time(options, job.world());
  const bool has_data = !options.train_file.empty();
  Benchmark result{.steps = options.max_steps.value_or(kUsualSteps)};
  const int64_t steps = kWarmUpSteps + result.steps;

  Setup setup = open_model(options, {.tokenizer = has_data, .weights = true}, job);
  setup.options.global_batch_size = global_batch_size_of(options, ranks);
  const data::Dataset dataset =
      has_data ? load_training_data(setup, &job).train : random_dataset(setup, steps);
  const Course course(dataset, setup.options);
  Runner runner(job, setup, [&](const Options& tried) {
    return Workload{.limits = has_data
                                  ? limits_for(dataset, course.order, steps, ranks,
                                               tried.per_device_train_batch_size)
                                  : largest_batch(setup, tried, tried.per_device_train_batch_size)};
  });
  Stepper stepper(runner);

  job.enter("training");
  run_steps(stepper, dataset, course, 0, 1);
  result.first_step_seconds = seconds_since_process_start();
  const std::vector<StepResult> results = run_steps(stepper, dataset, course, 1, steps - 1);
  summarize(std::span(results).last(result.steps), options.simulated_link_gbps.has_value(), result);

  result.device = runner.backend().description();
  result.dtype = setup.options.dtype;
  result.plan = runner.engine().plan();
  result.peak_memory_bytes = job.world().max(runner.backend().peak_bytes());
  result.captured_graphs = runner.engine().counters().captured_graphs;
  if (options.profile) {
    const Round round = deal_step(dataset, course.order.items_of_step(0), ranks,
                                  options.per_device_train_batch_size)
                            .front();
    result.kernel_seconds =
        runner.engine().profile(make_batch(dataset, round.shares[job.world().rank()],
                                           setup.model.facts(), dropout_key(options.seed, 1)));
  }
  return result;
}

}  // namespace shardtune
