#include <cmath>

#include "cli/commands.h"
#include "core/error.h"
#include "core/output_file.h"
#include "core/text.h"
#include "infer/prediction.h"

namespace shardtune::cli {
namespace {

// Before the work, so that none is lost.
void check_destination(const Options& options) {
  const Path file = replaceable(options.command.predictions_file);
  if (std::filesystem::is_directory(file))
    refuse("predictions_file: {} is a folder", file.string());
  std::vector<std::string> inputs = options.data.train_file;
  inputs.push_back(options.data.validation_file);
  for (const std::string& input : inputs) {
    std::error_code absent;
    if (std::filesystem::equivalent(file, input, absent))
      refuse("predictions_file: {} holds the rows; give another file", input);
  }
  make_folder(std::filesystem::absolute(file).parent_path());
}

}  // namespace

int run_eval(const Options& options, Job& job) {
  const bool predicts = !options.command.predictions_file.empty();
  if (predicts) job.on_root([&] { check_destination(options); });
  const Setup setup =
      set_up(options, {.use = Use::Evaluation, .rows = Rows::Validation, .weights = true}, &job);
  Runner runner(job, setup, {.widen = predicts ? with_evaluation_and_prediction : with_evaluation});
  const Evaluation evaluation = evaluate(
                                    runner, rollouts_for(runner).get(), [] { return false; },
                                    predicts && !setup.objective->generates())
                                    .value();
  if (job.world().is_root()) fmt::print("{}\n", to_json_line(evaluation.metrics));
  if (!std::isfinite(find_metric(evaluation.metrics, "eval_loss").value_or(0))) {
    fail("the loss is not finite: the weights are broken, or overflow fp16 and need bf16 or fp32");
  }
  if (predicts) {
    const std::vector<std::string> lines = predict_beside_references(runner, evaluation);
    job.on_root([&] { write_file(options.command.predictions_file, join(lines, "\n") + "\n"); });
  }
  return kExitDone;
}

}  // namespace shardtune::cli
