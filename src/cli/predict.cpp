#include <fmt/core.h>

#include "cli/commands.h"
#include "core/error.h"
#include "infer/prediction.h"

namespace shardtune::cli {

int run_predict(const Options& options, Job& job) {
  const Setup setup =
      set_up(options, {.use = Use::Prediction, .rows = Rows::Input, .weights = true}, &job);
  if (is_classifier(setup.objective->row().head) && !setup.adapter &&
      setup.model.facts().class_names.empty()) {
    refuse("{} has no trained classifier; give one with adapter_name_or_path",
           setup.options.model.model_name_or_path);
  }
  Runner runner(job, setup, {.widen = with_prediction});
  const std::vector<std::string> lines = predict(runner);
  if (job.world().is_root()) {
    for (const std::string& line : lines) fmt::print("{}\n", line);
  }
  return 0;
}

}  // namespace shardtune::cli
