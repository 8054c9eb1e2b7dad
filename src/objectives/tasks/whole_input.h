#pragma once
// A row's one text, for the tasks that read it without a prompt or an answer.

#include "data/encoding/encoder.h"

namespace shardtune::objectives {

// Refuses a row without one.
std::string input_text(const data::Context& context, const data::Row& row);
// Cuts the example's ids, which came tokenized, to max_length.
void cut_tokenized(const data::Context& context, data::Encoded& result);
// Fills in the example's ids, from text or as they are given.
void encode_whole_input(const data::Context& context, const data::Row& row, data::Encoded& result);

}  // namespace shardtune::objectives
