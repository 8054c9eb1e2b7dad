#pragma once
// Folds an adapter into the base that it was trained against, as a plain model.

#include "options/options.h"

namespace shardtune {

// Writes the folder or file `options.to`, which must be new or empty. A failure leaves it as it
// was.
void merge(const Options& options);

}  // namespace shardtune
