#include "cli/commands.h"
#include "core/error.h"
#include "data/summary.h"
#include "train/setup.h"

namespace shardtune::cli {

int run_prepare(const Options& options) {
  Setup setup = open_model(options, {.tokenizer = true, .weights = true});
  fmt::print("model: {}\n", setup.folder.string());
  if (options.train_file.empty() && options.validation_file.empty()) return 0;
  for (const std::string& line : data::summary_lines(load_training_data(setup))) {
    fmt::print("{}\n", line);
  }
  fmt::print("tokenized data: {}\n", (cache_folder() / "data").string());
  return 0;
}

}  // namespace shardtune::cli
