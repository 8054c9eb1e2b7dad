#pragma once
// A base model may never have seen its chat template's end token. LoRA cannot teach it one, and
// the tuned model would never stop.

#include "setup/setup.h"

namespace shardtune {

// Warns of each token that ends answers and whose row in a frozen embedding or head is blank.
void warn_of_untrained_end_tokens(const Setup& setup, const BuiltModel& built);

}  // namespace shardtune
