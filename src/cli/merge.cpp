#include "export/merge.h"

#include <fmt/core.h>

#include "cli/commands.h"

namespace shardtune::cli {

int run_merge(const Options& options) {
  merge(options);
  fmt::print("{}\n", options.command.to);
  return kExitDone;
}

}  // namespace shardtune::cli
