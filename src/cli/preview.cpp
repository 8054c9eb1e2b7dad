#include <unistd.h>

#include <cstdlib>

#include "cli/commands.h"
#include "core/log.h"
#include "objectives/preview.h"
#include "objectives/summary.h"
#include "setup/setup.h"

namespace shardtune::cli {

int run_preview(const Options& options) {
  const Setup setup = set_up(options, {.rows = Rows::TrainFile});
  const Objective& objective = *setup.objective;
  const data::Dataset& dataset = setup.data.train;
  if (options.command.json) {
    for (int64_t i = 0; i < dataset.size(); ++i)
      fmt::print("{}\n", objective.to_json(dataset[i]).dump(Json::Style::Spaced));
    return 0;
  }
  const bool color = ::isatty(STDOUT_FILENO) != 0 && std::getenv("NO_COLOR") == nullptr;
  fmt::print("{}", preview(objective, dataset, Printer(setup.tokenizer_folder, color),
                           options.command.num_examples));
  for (const std::string& line : summary_lines(setup.data, objective.row())) log::info("{}", line);
  return 0;
}

}  // namespace shardtune::cli
