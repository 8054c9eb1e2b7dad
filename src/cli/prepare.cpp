#include "cli/commands.h"
#include "core/error.h"
#include "core/files.h"
#include "objectives/summary.h"
#include "setup/setup.h"

namespace shardtune::cli {

int run_prepare(const Options& options) {
  const Rows rows = options.data.has_training()             ? Rows::Training
                    : !options.data.validation_file.empty() ? Rows::Validation
                                                            : Rows::None;
  const Setup setup = set_up(options, {.rows = rows, .tokenizer = true, .weights = true});
  fmt::print("model: {}\n", setup.folder.string());
  if (rows == Rows::None) return 0;
  for (const std::string& line : summary_lines(setup.data, setup.objective->row()))
    fmt::print("{}\n", line);
  fmt::print("tokenized data: {}\n", (cache_folder() / "data").string());
  return 0;
}

}  // namespace shardtune::cli
