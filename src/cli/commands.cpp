#include "cli/commands.h"

#include <vector>

namespace shardtune::cli {

std::span<const Command> commands() {
  // The groups of keys are: model adapter data batch optimizer memory run.
  static const std::vector<Command> kCommands = {};
  return kCommands;
}

}  // namespace shardtune::cli
