#pragma once
// A space at both ends of a text, as a table's export leaves it: counted, or else removed.

#include <string>

#include "data/encoding/context.h"

namespace shardtune::data {

// For clean_text. Takes a single space from both ends of the cell's text, or of each turn's.
void remove_padding(Cell& cell);

void note_outer_spaces(const Cell& cell, Encoded& result);

// The text of `answer`, to follow `prompt`, which was made from the cell `question`. It gets a
// space back if padding was all that parted the two, and that guess is counted.
std::string answer_after(std::string_view prompt, const Cell& question, const Cell& answer,
                         Encoded& result);

}  // namespace shardtune::data
