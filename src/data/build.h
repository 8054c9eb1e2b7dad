#pragma once
// Reads a source's rows on the calling thread, encodes them on all cores, and stores them in order.
// Memory holds only the rows on their way through.

#include "data/encoding/context.h"
#include "data/rows.h"
#include "data/store.h"

namespace shardtune::data {

// Refuses data that leaves no example, or none with a label when it is for the loss.
Findings build_examples(const Context& context, const SourceFiles& source, StoreWriter& writer);

}  // namespace shardtune::data
