#pragma once
// Padding is a single space at both ends of a text, as a table's export leaves it. clean_text
// removes it. Any spaces that stay at both ends are counted.

#include <string>

#include "data/encoding/prompt.h"

namespace shardtune::data {

// From the cell's text now, and from those within it as they are read.
void remove_padding(Cell& cell);

// A whole text that was read from within `column`, such as a turn's content. Not for a part of one
// or for a call's argument, which may need its spaces.
std::string text_within(const Cell& column, std::string text);

void note_outer_spaces(const Cell& cell, Encoded& result);

// The text of `answer`, to follow `prompt`. If the two would touch only for having lost their
// padding, it gets a space back, and `result` a note of that guess.
std::string text_kept_apart(const Prompt& prompt, const Cell& answer, Encoded& result);

// The text of one side of a pair. It keeps a first space that the other has too, since their
// prompt is what both begin with.
std::string side_starting_alike(const Cell& side, const Cell& other);

}  // namespace shardtune::data
