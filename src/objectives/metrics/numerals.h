#pragma once
// Decimal numerals of any length, as text. Spoken numbers reach far past 64 bits.

#include <optional>
#include <string>
#include <string_view>

namespace shardtune::metrics {

// `numeral` times ten to the `power`, in ASCII digits and without leading zeros. Nothing if that is
// no whole number, or if `numeral` is more than digits of any script around at most one point.
std::optional<std::string> whole_number(std::string_view numeral, int power = 0);

// Of two numerals as whole_number gives them.
std::string add_numerals(std::string a, std::string b);

}  // namespace shardtune::metrics
