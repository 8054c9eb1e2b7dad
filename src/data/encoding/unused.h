#pragma once
// Nothing in a row is dropped unseen: the columns that no encoder took are named.

#include "data/encoding/context.h"

namespace shardtune::data {

// Call it once the row is encoded. It passes over empty cells, and those that only say which row
// this is or where it came from.
void note_unused_columns(const Context& context, const Row& row, Encoded& result);

// For optional columns that would have changed the loss, had the row not left them null.
void note_null_columns(const Row& row, const Names& names, Encoded& result);

// Leaves out a row that is marked as a turn may be, as with `weight: 0` or `train: false`.
void note_withheld_row(const Row& row, Encoded& result);

}  // namespace shardtune::data
