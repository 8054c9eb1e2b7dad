#pragma once
// English number words as digits, the way that Whisper's normalizer writes them.

#include <string>
#include <vector>

namespace shardtune::metrics {

// "minus twenty one point five dollars" gives "$21.5", and "one oh first" "101st". The words are in
// lower case, with no symbol but a point, a percent sign and those of currencies.
std::vector<std::string> numbers_in_digits(const std::vector<std::string>& words);

// Whether "and a half" can follow the word as part of a number.
bool is_cardinal(const std::string& word);

}  // namespace shardtune::metrics
