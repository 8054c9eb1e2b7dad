#include <fmt/core.h>

#include "cli/commands.h"
#include "core/error.h"
#include "infer/prediction.h"

namespace shardtune::cli {

int run_predict(const Options& options, Job& job) {
  if (options.input_file.empty()) refuse("input_file is not set: give a file, folder or glob");
  Setup setup = open_model(options, {.tokenizer = true, .weights = true}, job);
  if (is_classification(setup.task) && !setup.adapter && setup.model.facts().class_names.empty()) {
    refuse("{} has no trained classifier; give one with adapter_name_or_path",
           setup.options.model_name_or_path);
  }
  const data::Dataset dataset =
      load_dataset(setup, {.files = options.input_file}, data::Purpose::Prediction, &job);
  Runner runner(job, setup, [&](const Options& tried) {
    return prediction_workload(
        setup, dataset,
        tried.per_device_eval_batch_size.value_or(tried.per_device_train_batch_size));
  });
  const std::vector<std::string> lines = predict(runner, dataset);
  if (job.world().is_root()) {
    for (const std::string& line : lines) fmt::print("{}\n", line);
  }
  return 0;
}

}  // namespace shardtune::cli
