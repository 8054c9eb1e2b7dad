// `shardtune status`: what a run's job is doing, or how it ended.

#include "runtime/job/status.h"

#include <fmt/core.h>

#include "cli/commands.h"
#include "runtime/job/output_claim.h"

namespace shardtune::cli {

int run_status(const Options& options) {
  const std::vector<std::string> folders = options.command.folders.empty()
                                               ? std::vector{options.run.output_dir}
                                               : options.command.folders;
  for (const std::string& folder : folders) {
    const JobStatus status = read_status(folder);
    if (options.command.json) {
      fmt::print("{}", status_json(status));
    } else {
      fmt::print("{}{}: {}", &folder == folders.data() ? "" : "\n", folder,
                 describe(status, seconds_since_epoch()));
    }
  }
  return kExitDone;
}

}  // namespace shardtune::cli
