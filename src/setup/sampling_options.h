#pragma once
// Fills in the temperature and the filters, and warns of those that can do nothing.

#include <string_view>

#include "setup/setup.h"

namespace shardtune {

inline constexpr std::string_view kSamplingKeys =
    "temperature top_k top_p min_p repetition_penalty stop";

// `folder` is the model's.
void resolve_sampling(const ObjectiveRow& row, const Path& folder, const Needs& needs,
                      Options& options);

}  // namespace shardtune
