#include <cmath>

#include "cli/commands.h"
#include "core/error.h"
#include "infer/evaluation.h"
#include "options/parse.h"

namespace shardtune::cli {

int run_eval(const Options& options, Job& job) {
  job.require_same("options", options_to_yaml(options));
  const Setup setup =
      set_up(options, {.use = Use::Evaluation, .rows = Rows::Validation, .weights = true}, &job);
  Runner runner(job, setup, {.widen = with_evaluation});
  const std::optional<Metrics> metrics = evaluate(runner, [] { return false; });
  if (metrics && job.world().is_root()) fmt::print("{}\n", to_json_line(*metrics));
  if (metrics && !std::isfinite(find_metric(*metrics, "eval_loss").value_or(0))) {
    fail("the loss is not finite: the weights are broken, or overflow fp16 and need bf16 or fp32");
  }
  return kExitDone;
}

}  // namespace shardtune::cli
