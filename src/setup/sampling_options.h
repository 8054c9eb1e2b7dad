#pragma once
// Fills in the temperature and the filters, and warns of those that can do nothing.

#include "setup/setup.h"

namespace shardtune {

// `folder` is the model's.
void resolve_sampling(const ObjectiveRow& row, const Path& folder, const Needs& needs,
                      Options& options);

}  // namespace shardtune
