#include "cli/commands.h"
#include "core/error.h"
#include "infer/evaluation.h"
#include "options/parse.h"

namespace shardtune::cli {

int run_eval(const Options& options, Job& job) {
  job.require_same("options", options_to_yaml(options));
  if (options.validation_file.empty() && !options.validation_split) {
    refuse(
        "there is nothing to evaluate: set validation_file, or train_file with validation_split");
  }
  Setup setup = open_model(options, {.tokenizer = true, .weights = true}, job);
  const data::Dataset dataset =
      options.validation_split
          ? load_training_data(setup, &job).validation
          : load_dataset(setup, training_sources(options).validation, data::Purpose::Loss, &job);
  Runner runner(job, setup, [&](const Options& tried) {
    return with_evaluation({.training = false}, setup, tried, dataset);
  });
  const std::optional<Metrics> metrics = evaluate(runner, dataset, [] { return false; });
  if (metrics && job.world().is_root()) fmt::print("{}\n", to_json_line(*metrics));
  return kExitDone;
}

}  // namespace shardtune::cli
