#pragma once
// What a server needs beside the weights, to ask and to stop as `predict` does.

#include <optional>
#include <vector>

#include "setup/setup.h"
#include "text/chat.h"

namespace shardtune {

// With the run's variables as its defaults.
std::optional<ChatTemplate> served_template(const Setup& setup);

std::vector<int32_t> end_ids(const Setup& setup, const std::optional<ChatTemplate>& chat);

}  // namespace shardtune
