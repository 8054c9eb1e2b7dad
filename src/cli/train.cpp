#include "train/train.h"

#include <fmt/core.h>

#include "cli/commands.h"

namespace shardtune::cli {

int run_train(const Options& options, Job& job) {
  const Outcome outcome = train(options, job);
  if (!outcome.finished) return kExitStopped;
  if (job.world().is_root()) fmt::print("{}\n", outcome.adapter.string());
  return kExitDone;
}

}  // namespace shardtune::cli
