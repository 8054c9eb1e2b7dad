#include <fmt/core.h>

#include "cli/commands.h"
#include "core/error.h"
#include "io/checkpoint.h"

namespace shardtune::cli {

int run_export(const Options& options) {
  if (options.checkpoint.empty()) {
    refuse("checkpoint is not set: give a file such as output/checkpoints/step-000500.h5");
  }
  const Path to = options.to;
  if (to.empty()) refuse("to is not set: give a folder for the adapter");
  // The adapter's model card and chat template would replace files of the same names.
  const Checkpoint checkpoint = read_checkpoint(options.checkpoint);
  for (const auto& [name, text] : checkpoint.adapter.files) {
    if (std::filesystem::exists(to / name) &&
        !std::filesystem::exists(to / "adapter_config.json")) {
      refuse("to: {} has a {} of its own; give a new folder", to.string(), name);
    }
  }
  write_adapter(to, checkpoint.adapter);
  fmt::print("{}\n", to.string());
  return kExitDone;
}

}  // namespace shardtune::cli
