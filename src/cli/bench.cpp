#include "train/bench.h"

#include <fmt/core.h>

#include "cli/commands.h"
#include "cli/plan_json.h"
#include "infer/decoding_bench.h"

namespace shardtune::cli {
namespace {

Json time_decoding(const Options& options, Job& job) {
  const DecodingBenchmark result = bench_decoding(options, job);
  Json json = {{"decoded_tokens_per_s", result.decoded_tokens_per_s},
               {"step_s", result.step_seconds},
               {"prompt_tokens_per_s", result.prompt_tokens_per_s},
               {"prompt_s", result.prompt_seconds},
               {"peak_memory_bytes", result.peak_memory_bytes},
               {"planned_memory_bytes", result.planned.plan.memory.total()},
               {"device", result.device},
               {"dtype", result.dtype},
               {"captured_graphs", result.captured_graphs},
               {"plan", plan_json(result.planned)}};
  if (options.command.profile) json.set("profile", result.kernel_seconds);
  return json;
}

Json time_training(const Options& options, Job& job) {
  const Benchmark result = bench(options, job);
  Json json = {{"tokens_per_s", result.tokens_per_s},
               {"peak_memory_bytes", result.peak_memory_bytes},
               {"planned_memory_bytes", result.planned.plan.memory.total()},
               {"mean_tokens_per_s", result.mean_tokens_per_s},
               {"step_s", result.step_seconds},
               {"first_step_s", result.first_step_seconds},
               {"steps", result.steps},
               {"skipped_steps", result.skipped_steps},
               {"loss", result.loss},
               {"grad_norm", result.grad_norm},
               {"device", result.device},
               {"dtype", result.dtype},
               {"captured_graphs", result.captured_graphs},
               {"simulated", options.command.simulated_link_gbps.has_value()},
               {"plan", plan_json(result.planned)}};
  if (options.command.simulated_link_gbps) json.set("stand_in_bytes", result.stand_in_bytes);
  if (result.sampling_seconds) {
    json.set("sampling_s", *result.sampling_seconds);
    json.set("training_s", result.step_seconds - *result.sampling_seconds);
  }
  if (options.command.profile) json.set("profile", result.kernel_seconds);
  return json;
}

}  // namespace

int run_bench(const Options& options, Job& job) {
  const Json json =
      options.command.decode ? time_decoding(options, job) : time_training(options, job);
  if (job.world().is_root()) fmt::print("{}\n", json.dump());
  return kExitDone;
}

}  // namespace shardtune::cli
