#pragma once
// Which keys a command reads, and the checks that follow from that.

#include <string_view>
#include <vector>

#include "options/options.h"
#include "options/problems.h"
#include "options/setting.h"

namespace shardtune {

// Each list is of words separated by spaces.
struct Usage {
  std::string_view command;
  std::string_view keys;    // and groups of keys
  std::string_view except;  // keys of those groups
  std::string_view needs;   // keys that must be set; a|b for either
  // It reads no rows, but checks what training would be given, and warns.
  bool rehearses = false;

  bool reads(std::string_view key) const;
};

inline constexpr Usage kTraining{
    .command = "train",
    .keys = "model adapter objective data batch optimizer memory run sampling",
    .needs = "model_name_or_path|adapter_name_or_path train_file|dataset_name"};

// Refuses, in one message, `problems` and all else that can be seen to be wrong before a model is
// opened. A flag that the command does not read is among that if it names a file, and otherwise
// gets a warning. A YAML file may hold any command's keys.
Options options_for(const Usage& usage, std::vector<Setting> settings, Problems problems = {});

}  // namespace shardtune
