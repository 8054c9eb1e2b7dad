#pragma once
// Text is tokenized as it is written, so what only looks like the usual spelling is counted.

#include "data/encoding/context.h"

namespace shardtune::data {

// Call it once the row is encoded.
void note_unseen_spellings(const Context& context, const Row& row, Encoded& result);

}  // namespace shardtune::data
