#pragma once
// Text that only looks plain, because a word processor, a web page or a file system changed it.
// It is tokenized as it is written, as other trainers do, and counted; or else it is cleaned.

#include "data/encoding/context.h"

namespace shardtune::data {

bool only_looks_plain(std::string_view text);

// For clean_text.
Row with_plain_spellings(const Context& context, Row row);

// Call it once the row is encoded.
void note_unseen_spellings(const Context& context, const Row& row, Encoded& result);

}  // namespace shardtune::data
