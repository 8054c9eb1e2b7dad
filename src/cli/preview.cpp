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
  const Printer printer(setup.tokenizer_folder, color);
  const std::vector<std::string>& sources = setup.data.sources;
  for (size_t source = 0; source < sources.size(); ++source) {
    if (sources.size() > 1)
      fmt::print("{}=== {}\n", source > 0 ? "\n" : "", Printer::printable(sources[source]));
    fmt::print("{}", preview(objective, examples_from(dataset, source), printer,
                             options.command.num_examples));
  }
  for (const std::string& line : summary_lines(setup.data, objective.row())) log::info("{}", line);
  return 0;
}

}  // namespace shardtune::cli
