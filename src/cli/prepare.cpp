#include "cli/commands.h"
#include "core/error.h"
#include "core/files.h"
#include "data/summary.h"
#include "setup/setup.h"

namespace shardtune::cli {

int run_prepare(const Options& options) {
  Setup setup = open_model(options, {.tokenizer = true, .weights = true});
  fmt::print("model: {}\n", setup.folder.string());
  data::TrainingData loaded;
  if (!options.train_file.empty()) {
    loaded = load_training_data(setup);
  } else if (!options.validation_file.empty()) {
    loaded.validation =
        load_dataset(setup, training_sources(options).validation, data::Purpose::Loss);
  } else {
    return 0;
  }
  for (const std::string& line : data::summary_lines(loaded)) fmt::print("{}\n", line);
  fmt::print("tokenized data: {}\n", (cache_folder() / "data").string());
  return 0;
}

}  // namespace shardtune::cli
