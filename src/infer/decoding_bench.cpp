#include "infer/decoding_bench.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/error.h"
#include "core/median.h"
#include "core/random.h"
#include "infer/decoding.h"
#include "infer/sampling.h"

namespace shardtune {
namespace {

constexpr int64_t kUsualRuns = 3;

SamplingRoom room_for_random_prompts(const Setup& setup) {
  const Options& options = setup.options;
  if (!setup.objective->generates())
    refuse("decode: {} generates nothing", setup.objective->row().title());
  const Bucket largest = setup.objective->largest();
  const int64_t prompt_length = std::max<int64_t>(options.command.prompt_length, 1);
  const int64_t left = largest.longest - prompt_length;
  const int64_t new_tokens = options.run.max_new_tokens.value_or(left);
  if (new_tokens < 2 || new_tokens > left) {
    refuse("decode: {} tokens must hold prompt_length ({}) and at least {} new ones; raise {}",
           largest.longest, prompt_length, std::max<int64_t>(new_tokens, 2),
           largest.longest_source > 0 ? "max_target_length" : "max_length");
  }
  return {.sequences = options.batch.eval_batch_size(),
          .prompt_length = prompt_length,
          .new_tokens = new_tokens,
          .source_length = largest.longest_source};
}

struct Timing {
  double prompt_seconds = 0;
  double step_seconds = 0;  // of all steps
};

class RandomPrompts {
 public:
  explicit RandomPrompts(const Runner& runner)
      : runner_(runner), room_(room_for_random_prompts(runner.setup())) {
    const auto seed = static_cast<uint64_t>(runner.setup().options.batch.seed);
    std::vector<data::Example> examples;
    for (int64_t i = 0; i < room_.sequences; ++i) {
      const int64_t index = (runner.world().rank() * room_.sequences) + i;
      examples.push_back(
          runner.objective().synthesize(random_bits(seed, index), room_.prompt_length));
      prompts_.push_back({examples.back().prompt, 0, {sample_key(seed, 0, index, 0)}});
    }
    dataset_ = {runner.objective(), examples};
  }
  const SamplingRoom& room() const { return room_; }

  void run(int64_t new_tokens, const std::function<void(const MicroBatch&)>& on_pass) const {
    SampleRequest request{.prompts = prompts_, .on_pass = on_pass};
    for (Prompt& prompt : request.prompts) prompt.max_new_tokens = new_tokens;
    if (room_.source_length > 0) {
      request.source = [&](size_t index) {
        return encoder_input(runner_.objective(), dataset_, static_cast<int64_t>(index));
      };
    }
    sample_completions(runner_.engine(), runner_.world(), request);
  }

  // The slowest rank's, with all of the host's work.
  Timing time() const {
    Timing own;
    auto mark = std::chrono::steady_clock::now();
    run(room_.new_tokens, [&](const MicroBatch& batch) {
      const auto now = std::chrono::steady_clock::now();
      (batch.decoding.reads_prompts ? own.prompt_seconds : own.step_seconds) +=
          std::chrono::duration<double>(now - std::exchange(mark, now)).count();
      runner_.job().progress();
    });
    return std::ranges::max(runner_.world().all_gather(own), {}, &Timing::step_seconds);
  }

  std::map<std::string, double> profile() const {
    std::map<std::string, double> seconds;
    const int64_t halfway = (room_.new_tokens / 2) + 1;
    int64_t drawn = 1;
    run(halfway, [&](const MicroBatch& batch) {
      if (!batch.decoding.reads_prompts && ++drawn == halfway)
        seconds = runner_.engine().profile(programs::kDecode, batch);
    });
    return seconds;
  }

 private:
  const Runner& runner_;
  SamplingRoom room_;
  data::Dataset dataset_;
  std::vector<Prompt> prompts_;
};

}  // namespace

Work decoding_work() {
  return {.widen =
              [](const Workload& workload, const Setup& setup) {
                return with_sampling(workload, setup, room_for_random_prompts(setup));
              },
          .needs_adapter = true};
}

DecodingBenchmark bench_decoding(const Options& options, Job& job) {
  if (options.command.world_size || options.command.simulated_link_gbps)
    refuse("decode times the ranks that are running; remove world_size and simulated_link_gbps");
  if (options.flags.contains("train_file") || options.flags.contains("dataset_name"))
    refuse("decode takes random prompts; remove --train_file and --dataset_name");
  const Setup setup = set_up(options, {.use = Use::Prediction, .weights = true}, &job);
  Runner runner(job, setup, decoding_work());
  job.enter("decoding");

  const RandomPrompts prompts(runner);
  const SamplingRoom& room = prompts.room();
  if (const int64_t fitted = decode_spec_of(runner.engine().plan()).sequences;
      fitted < room.sequences) {
    refuse(
        "decode: the cache of {} sequences does not fit in memory; try per_device_eval_batch_size: "
        "{}",
        room.sequences, fitted);
  }
  prompts.run(2, {});  // captures the step
  std::vector<double> step_seconds;
  std::vector<double> prompt_seconds;
  for (int64_t run = 0; run < options.batch.max_steps.value_or(kUsualRuns); ++run) {
    const Timing timing = prompts.time();
    step_seconds.push_back(timing.step_seconds);
    prompt_seconds.push_back(timing.prompt_seconds);
  }

  const auto rows = static_cast<double>(room.sequences * job.world().size());
  DecodingBenchmark result{
      .device = runner.backend().description(),
      .dtype = std::string(name_of(setup.target.dtype)),
      .planned = {runner.built(), runner.engine().plan(), runner.cut()},
      .step_seconds = median(step_seconds) / static_cast<double>(room.new_tokens - 1),
      .prompt_seconds = median(prompt_seconds),
      .peak_memory_bytes = job.world().max(runner.backend().peak_bytes()),
      .captured_graphs = runner.engine().counters().captured_graphs};
  result.decoded_tokens_per_s = rows / result.step_seconds;
  result.prompt_tokens_per_s =
      rows * static_cast<double>(room.prompt_length + room.source_length) / result.prompt_seconds;
  if (options.command.profile) result.kernel_seconds = prompts.profile();
  return result;
}

}  // namespace shardtune
