#pragma once
// From what a user names as an adapter to the adapter.

#include <optional>
#include <string_view>

#include "core/files.h"
#include "io/peft/adapter.h"

namespace shardtune {

// The adapter folder or checkpoint that `place` is or holds; nothing if it is neither. A run's
// folder gives its adapter/, or until it has one its newest checkpoint.
std::optional<Path> find_adapter(const Path& place);

// Of an adapter folder or a checkpoint.
PeftAdapter read_adapter_at(const Path& place);

// As find_adapter, with a warning for an unfinished run; or downloads a hub name. Refuses a place
// that has no adapter.
Path locate_adapter(std::string_view name_or_path);

}  // namespace shardtune
