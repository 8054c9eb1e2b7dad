#include <unistd.h>

#include <cstdlib>

#include "cli/commands.h"
#include "core/error.h"
#include "core/log.h"
#include "data/preview.h"
#include "data/summary.h"
#include "setup/setup.h"

namespace shardtune::cli {

int run_preview(const Options& options) {
  if (options.train_file.empty()) refuse("preview shows train_file, which is not set");
  Setup setup = open_model(options, {.tokenizer = true});
  const data::Dataset dataset =
      load_dataset(setup, training_sources(setup.options).train, data::Purpose::Loss);
  if (options.json) {
    for (int64_t i = 0; i < dataset.size(); ++i) fmt::print("{}\n", data::example_json(dataset, i));
    return 0;
  }
  const bool color = ::isatty(STDOUT_FILENO) != 0 && std::getenv("NO_COLOR") == nullptr;
  fmt::print("{}", data::preview(dataset, setup.folder, options.num_examples, color));
  for (const std::string& line : data::summary_lines({.train = dataset})) log::info("{}", line);
  return 0;
}

}  // namespace shardtune::cli
